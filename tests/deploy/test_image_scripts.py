"""The scripts behind the images and `make push`, with recorders in place of the tools that they call."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
IMAGES = ROOT / "deploy/images"
REGISTRY = "123456789012.dkr.ecr.ap-northeast-1.amazonaws.com"
NEURON, TORCH = "https://neuron.invalid", "https://torch.invalid"
RECORDER = """\
import json, os, sys
name, *arguments = sys.argv
pins = open(arguments[arguments.index("--constraint") + 1]).read().split() if "--constraint" in arguments else []
given = sys.stdin.read() if "--password-stdin" in arguments else ""
call = {"command": [os.path.basename(name), *arguments], "pins": pins, "stdin": given, "env": dict(os.environ)}
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps(call), file=calls)
print("printed by", os.path.basename(name))
"""


@pytest.fixture
def run(tmp_path):
    tools, calls = tmp_path / "bin", tmp_path / "calls"
    tools.mkdir()
    calls.touch()
    for name in ("pip", "python", "docker", "aws", "anaume"):
        (tools / name).write_text(f"#!{sys.executable} -S\n{RECORDER}")
        (tools / name).chmod(0o755)

    def run(*command, **variables):
        environment = {"PATH": f"{tools}:{os.defpath}", "CALLS": str(calls), **variables}
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        return result, [json.loads(line) for line in calls.read_text().splitlines()]

    return run


@pytest.fixture
def installer(tmp_path):
    for path in (IMAGES / "install.sh", *IMAGES.glob("inf*.txt"), *ROOT.glob("constraints*.txt")):
        shutil.copy(path, tmp_path)
    (tmp_path / "indexes.sh").write_text(f"NEURON_INDEX_URL={NEURON} TORCH_INDEX_URL={TORCH}")
    (tmp_path / "anaume-0-py3-none-any.whl").touch()
    return tmp_path / "install.sh"


@pytest.mark.parametrize("role", ["model", "sagemaker"])
def test_a_cpu_image_can_run_whichever_bundle_auto_gives(run, installer, role):
    _, (install,) = run("sh", installer, role, "cpu")
    assert {"native", "onnx"} <= set(install["command"][-1].partition("[")[2].strip("]").split(","))


@pytest.mark.parametrize(
    ("hardware", "platform", "flags", "added"),
    [
        ("cpu", "amd64", "", []),
        ("cpu", "arm64", "", ["--target", "onnx"]),
        ("cpu", "arm64", "--precision auto", ["--target", "onnx"]),
        ("cpu", "arm64", "--precision int8", ["--target", "onnx"]),
        ("cpu", "arm64", "--precision=int16", []),
        ("inf2", "amd64", "", ["--target", "inf2"]),
    ],
)
def test_a_bundle_is_traced_for_the_images_platform_and_not_the_builders(run, hardware, platform, flags, added):
    arguments = {"HARDWARE": hardware, "TARGETARCH": platform, "TRACE_FLAGS": flags}
    _, calls = run("sh", IMAGES / "trace.sh", MODEL="owner/name", CHECKPOINT="", **arguments)
    assert calls[0]["command"] == ["anaume", "trace", "owner/name", "--out", "/bundle", *added, *flags.split()]


@pytest.mark.parametrize(
    ("role", "hardware", "sdk", "torch"),
    [
        ("tracer", "inf1", {"torch-neuron", "neuron-cc[tensorflow]"}, "1.13.1"),
        ("model", "inf1", {"torch-neuron"}, "1.13.1"),
        ("sagemaker", "inf1", {"torch-neuron"}, "1.13.1"),
        ("tracer", "inf2", {"torch-neuronx", "libneuronxla", "neuronx-cc", "nki"}, "2.9.1"),
        ("model", "inf2", {"torch-neuronx", "libneuronxla", "neuronx-cc", "nki"}, "2.9.1"),
    ],
)
def test_the_sdk_is_pinned_and_comes_from_its_own_index_alone(run, installer, role, hardware, sdk, torch):
    result, calls = run("sh", installer, role, hardware)

    assert result.returncode == 0, result.stderr
    first, tools, second, rest, imported = calls
    assert {"--upgrade", "pip", "setuptools<81"} <= set(tools["command"])
    assert ("islpy<2026.2" in rest["pins"]) == (hardware == "inf2")
    assert {"--no-deps", f"--index-url={TORCH}", "torch"} <= set(first["command"])
    assert {"--no-deps", f"--index-url={NEURON}", *sdk} <= set(second["command"])
    assert not any(word.startswith("--extra-index-url") for word in second["command"])
    assert sdk <= set(rest["command"])
    assert any(word.endswith(",gateway,ipadic,unidic-lite]") for word in rest["command"]) == (role == "sagemaker")
    assert imported["command"][-1] == {"inf1": "import torch_neuron", "inf2": "import torch_neuronx"}[hardware]
    assert {name.split("[")[0] for name in sdk} <= {pin.split("==")[0] for pin in second["pins"]}
    assert [pin for pin in rest["pins"] if pin.startswith("torch==")] == [f"torch=={torch}"]
    assert ({"peft==0.14.0", "accelerate==0.29.3"} <= set(rest["pins"])) == (hardware == "inf1")
    assert any(pin.startswith("fastapi==") for pin in rest["pins"])


@pytest.mark.parametrize("has_gpu", [False, True])
def test_make_run_takes_the_cpu_build_of_torch_unless_there_is_a_gpu(run, tmp_path, has_gpu):
    (tmp_path / "bin/nvidia-smi").symlink_to(shutil.which("true" if has_gpu else "false"))
    result, calls = run("scripts/cpu_torch.sh", "pip")
    assert (result.returncode, [call["command"][-2][-8:] for call in calls]) == (0, [] if has_gpu else ["/whl/cpu"])
    failed, _ = run("scripts/cpu_torch.sh", "false")
    assert (failed.returncode, "usual build" in failed.stderr) == (0, not has_gpu)


def push(run, **variables):
    return run("make", "-f", "deploy/images.mk", "push", *(f"{name}={value}" for name, value in variables.items()))


def test_push_logs_in_and_bakes_both_images(run, tmp_path):
    result, (aws, login, bake) = push(run, REGISTRY=REGISTRY, TAG="v1", HARDWARE="inf1", MODEL=tmp_path)

    assert result.returncode == 0, result.stderr
    assert aws["command"] == ["aws", "ecr", "get-login-password", "--region", "ap-northeast-1"]
    assert (login["command"][-1], login["stdin"]) == (REGISTRY, "printed by aws\n")
    assert bake["command"][-3:] == [f"--allow=fs.read={tmp_path}", "gateway", "model-inf1"]
    assert "*.output=type=registry,oci-mediatypes=false" in bake["command"]
    wanted = {"REGISTRY": REGISTRY, "TAG": "v1", "CHECKPOINT": str(tmp_path), "PLATFORM": "linux/amd64"}
    assert wanted.items() <= bake["env"].items()


@pytest.mark.parametrize(
    "mistake",
    [
        {"REGISTRY": ""},
        {"REGISTRY": "example.invalid"},
        {"TAG": ""},
        {"HARDWARE": "gpu"},
        {"FOR": "lambda"},
        {"HARDWARE": "inf1", "FOR": "processing"},
        {"MODEL": "owner/name", "FOR": "sagemaker"},
    ],
)
def test_push_names_a_mistake_before_it_logs_in(run, mistake):
    result, calls = push(run, **{"REGISTRY": REGISTRY, "TAG": "v1", **mistake})

    assert result.returncode != 0
    assert next(iter(mistake)) in result.stderr
    assert calls == []
