"""compose.yaml's two services, run as Compose would run them."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from containers import ANSWER, QUESTION, build, call, inside, megabytes, output, pairs, report_size, require, serving

KEY = "smoke"
MISREAD, CORRECTED = "コ一ヒーを飲む", "コーヒーを飲む"


def services() -> dict[str, Any]:
    config = output("docker-compose", "--env-file", os.devnull, "-f", "compose.yaml", "config", "--format", "json")
    return json.loads(config)["services"]


def build_images() -> None:
    for name, service in services().items():
        build(name, service["build"])
    bundle = megabytes("model", "/opt/ml/model")
    report_size("gateway", 250)
    report_size("model", 600, less=bundle)
    print(f"The bundle adds {bundle} MB to the model image.")


def check(scratch: Path) -> None:
    os.environ["ANAUME_API_KEYS"] = KEY
    config, hosts = services(), scratch / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {' '.join(config)}\n")
    hosts.chmod(0o644)
    with ExitStack() as stack:
        for name in ("model", "gateway"):
            # Without --no-hosts, buildah sometimes mounts its own file over this one.
            flags = [*pairs("--env", config[name]["environment"]), "--no-hosts", f"--volume={hosts}:/etc/hosts:ro"]
            flags += [f"--cap-drop={capability}" for capability in config[name]["cap_drop"]]
            require(output(*inside(name, flags), "id", "-u") == "10001", f"{name} does not run as uid 10001.")
            stack.enter_context(serving(name, flags, config[name]["command"]))
        port = config["gateway"]["ports"][0]["target"]
        call(port, "POST /invocations", {"text": QUESTION}, status=401)
        answer = call(port, "POST /invocations", {"text": QUESTION}, {"Authorization": f"Bearer {KEY}"})
        require(answer["labels"][0] == ANSWER, f"expected {ANSWER} first: {answer}")
        request = {"task": "correct", "text": MISREAD}
        corrected = call(port, "POST /invocations", request, {"Authorization": f"Bearer {KEY}"})["text"]
        require(corrected == CORRECTED, f"expected {CORRECTED}, not {corrected}")
        (info,) = call(port, "GET /info", headers={"Authorization": f"Bearer {KEY}"})["models"]
    running = f"{answer['model']}, in {info['precision']} on {info['device']}"
    print(f"{QUESTION} gave {', '.join(answer['labels'])} from {running}.")
    print(f"{MISREAD} became {corrected}.")
