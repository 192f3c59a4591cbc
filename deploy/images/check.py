"""Behind `make check-images`: what Compose and Bake make of the files, held against what the docs promise."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

REGISTRY = "123456789012.dkr.ecr.ap-northeast-1.amazonaws.com"
HARDWARE = ("cpu", "inf1", "inf2")
DOCKERFILE = Path("Dockerfile").read_text()
STAGES = set(re.findall(r"^FROM .* AS (\S+)$", DOCKERFILE, re.MULTILINE))
ARGUMENTS = set(re.findall(r"^ARG (\w+)", DOCKERFILE, re.MULTILINE))


def resolved(command: list[str], variables: dict[str, str]) -> Any:
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, **variables}
        return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def compose(hardware: str, **variables: str) -> Any:
    files = ["--file=compose.yaml", *([] if hardware == "cpu" else [f"--file=compose.{hardware}.yaml"])]
    return resolved(["docker-compose", f"--env-file={os.devnull}", *files, "config", "--format=json"], variables)


def bake(*targets: str, **variables: str) -> Any:
    return resolved(["docker-buildx", "bake", "--progress=quiet", "--print", *targets], variables)["target"]


def check_build(plan: dict[str, Any]) -> None:
    assert plan["target"] in STAGES, plan
    assert set(plan.get("args", {})) <= ARGUMENTS, plan


def check_compose(hardware: str) -> None:
    services = compose(hardware)["services"]
    gateway, model = services["gateway"], services["model"]
    for service in services.values():
        check_build(service["build"])
        assert int(service["stop_grace_period"].removesuffix("s")) > 30, service
    assert [name for name, service in services.items() if service.get("ports")] == ["gateway"], services
    assert [port["host_ip"] for port in gateway["ports"]] == ["127.0.0.1"], gateway
    assert gateway["depends_on"]["model"]["condition"] == "service_healthy", gateway
    assert model["build"]["args"] == {"HARDWARE": hardware}, model
    neuron = hardware != "cpu"
    assert [device["source"] for device in model.get("devices", [])] == (["/dev/neuron0"] if neuron else []), model
    assert (model["environment"].get("ANAUME_REQUIRE_ACCELERATOR") == "1") == neuron, model
    assert ("platform" in model) == neuron, model

    chosen = {"MODEL": "owner/name", "TRACE_FLAGS": "--version 2"}
    config = compose(hardware, REGISTRY=REGISTRY, TAG="v1", ANAUME_API_KEYS="a,b", HF_TOKEN="hf_secret", **chosen)
    gateway, model = config["services"]["gateway"], config["services"]["model"]
    assert gateway["environment"]["ANAUME_API_KEYS"] == "a,b", gateway
    assert gateway["image"] == f"{REGISTRY}/anaume/gateway:v1", gateway
    assert model["image"] == f"{REGISTRY}/anaume/model-{hardware}:v1", model
    assert model["build"]["args"] == {"HARDWARE": hardware, **chosen}, model
    assert "hf_secret" not in json.dumps(config["services"]), config


def check_keys() -> None:
    """Each way to set keys reaches the gateway. An empty setting does too, so that the gateway refuses to start."""
    names = ("ANAUME_API_KEYS", "ANAUME_KEYS_FILE", "ANAUME_ADMIN_KEY")
    unset = compose("cpu")["services"]["gateway"]["environment"]
    assert [unset[name] for name in names] == [None] * 3, unset
    for value, mounted in (("keys.toml", Path("keys.toml").absolute()), ("", Path(os.devnull))):
        config = compose("cpu", **dict.fromkeys(names, value))
        gateway, model = config["services"]["gateway"], config["services"]["model"]
        (secret,) = gateway["secrets"]
        assert [gateway["environment"][name] for name in names] == [value, secret["target"], value], gateway
        assert Path(config["secrets"][secret["source"]]["file"]) == mounted, config
        assert model["environment"]["ANAUME_ADMIN_KEY"] == value, model


def check_bake() -> None:
    models = {f"model-{hardware}": hardware for hardware in HARDWARE} | {"processing": "cpu"}
    sagemaker = {f"sagemaker-{hardware}": hardware for hardware in ("cpu", "inf1")}
    plain = bake("all")
    assert set(plain) == {"gateway", "tracer", *models, *sagemaker}, plain
    for name, plan in plain.items():
        check_build(plan)
        assert (plan["tags"], plan["platforms"]) == ([f"anaume/{name}:latest"], ["linux/amd64"]), plan
        assert "MODEL" not in plan.get("args", {}), plan
    default = bake()
    assert {tag for plan in default.values() for tag in plan["tags"]} == {
        "anaume/gateway:latest",
        "anaume/model-cpu:latest",
    }, default

    chosen = {"MODEL": "owner/name", "TRACE_FLAGS": "--version 2", "CHECKPOINT": "docs"}
    for name, plan in bake(*models, REGISTRY=REGISTRY, TAG="v1", HF_TOKEN="hf_secret", **chosen).items():
        assert plan["tags"] == [f"{REGISTRY}/anaume/{name}:v1"], plan
        assert plan["args"] == {"HARDWARE": models[name], **chosen}, plan
        assert plan["contexts"] == {"checkpoint": "docs"}, plan
        assert plan["secret"] == [{"id": "hf_token", "env": "HF_TOKEN"}], plan
    for name, plan in bake("sagemaker", HF_TOKEN="hf_secret", **chosen).items():
        assert (plan["target"], plan["args"]) == ("sagemaker", {"HARDWARE": sagemaker[name]}), plan
        assert not {"secret", "contexts"} & set(plan), plan


def check_push() -> None:
    """What Bake makes of push.sh's command, with nothing logged in to, built or pushed."""
    with tempfile.TemporaryDirectory() as tools:
        docker = '[ "$1" = login ] && exit; shift; exec docker-buildx "$@" --progress=quiet --print'
        for name, script in {"aws": "", "docker": docker}.items():
            Path(tools, name).write_text(f"#!/bin/sh\n{script}\n")
            Path(tools, name).chmod(0o755)
        path = {"PATH": f"{tools}:{os.environ['PATH']}"}
        purposes = {"ecs": {"gateway", "model-cpu"}, "sagemaker": {"sagemaker-cpu"}, "processing": {"processing"}}
        for purpose, images in purposes.items():
            plans = resolved(["deploy/images/push.sh", REGISTRY, "v1", "cpu", "", purpose], path)["target"]
            assert set(plans) == images, plans
            for plan in plans.values():
                assert plan["output"] == [{"type": "registry", "oci-mediatypes": "false"}], plan
                assert plan["attest"] == [{"type": "provenance", "disabled": True}], plan


if __name__ == "__main__":
    for hardware in HARDWARE:
        check_compose(hardware)
    check_keys()
    check_bake()
    check_push()
    print("The compose files and the bake file are in order.")
