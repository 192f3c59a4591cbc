"""How to build and start each system that is compared."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

import transformers

from anaume.cpus import usable_cpus
from tests.support.services import ANAUME, Service, free_port, serving, started, wait_until

Start = Callable[[], AbstractContextManager[Service]]
ANAUME_ROLES = ("anaume", "checkout")


@dataclass(frozen=True)
class System:
    name: str
    route: str
    start: Start
    role: str = "peer"
    """Or "inexact peer", "reference", "anaume", or "checkout" for another version of anaume."""


def _run(*command: object, **env: str) -> None:
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, env=os.environ | env)
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr}")


def _module(name: str, *arguments: object, after_port: tuple[int, ...] = (), ready: str = "/ping") -> Start:
    def start() -> AbstractContextManager[Service]:
        port = free_port()
        command = [sys.executable, "-m", f"benchmarks.peers.{name}", *arguments, port, *after_port]
        return started(command, port, ready=ready)

    return start


def traced(model: str, bundle: Path, *flags: str, **env: str) -> Path:
    if not bundle.exists():
        _run(ANAUME, "trace", model, "--out", bundle, *flags, **env)
    return bundle


def _serving(name: str, bundle: Path, role: str = "anaume", **env: str) -> System:
    return System(name, "/invocations", partial(serving, bundle, ANAUME_CACHE_SIZE="0", **env), role)


def with_no_flags(model: str, scratch: Path) -> list[System]:
    return [_serving("anaume, no flags", traced(model, scratch / "no-flags"))]


def anaume(model: str, scratch: Path, precision: str, target: str | None = None) -> list[System]:
    name = f"{precision}-{target}" if target else precision
    bundle = traced(model, scratch / name, "--precision", precision, *(["--target", target] if target else []))
    systems = [_serving(f"anaume {name.replace('-', ', ')}", bundle)]
    if precision == "fp32":
        systems.append(_serving("anaume fp32, a replica a core", bundle, ANAUME_REPLICAS=str(usable_cpus())))
    return systems


def checkout(model: str, scratch: Path, folder: str, *flags: str) -> System:
    """Another checkout's own tracer and servers, on the libraries that are installed here."""
    if not Path(folder, "anaume_cli").is_dir():  # Python would quietly import this checkout instead.
        raise SystemExit(f"{folder} is not a checkout of anaume.")
    root = Path(folder).resolve()
    bundle = traced(model, scratch / quote(" ".join([str(root), *flags]), ""), *flags, PYTHONPATH=str(root))
    return _serving(" ".join(["anaume in", root.name, *flags]), bundle, "checkout", PYTHONPATH=str(root))


def reference(model: str, scratch: Path) -> list[System]:
    return [System("Reference design", "/predict", _module("reference", model), "reference")]


def pipeline(model: str, scratch: Path) -> list[System]:
    return [System("FastAPI and pipeline", "/predict", _module("pipeline", model))]


def _stock_export(model: str, scratch: Path) -> Path:
    if not (graph := scratch / "stock.onnx").exists():
        _run(sys.executable, "-m", "benchmarks.peers.logits", model, graph)
    return graph


def _lit(model: str, runtime: str, graph: Path, batch_size: int, workers: int) -> Start:
    return _module("lit", model, runtime, graph, after_port=(batch_size, workers), ready="/health")


def _litserve_over(graph: Path, model: str, name: str, role: str) -> list[System]:
    """Each of its settings counts as a system, so that every ratio is against its best one for that load."""
    settings = {name: (1, 1), f"{name}, batches of 4": (4, 1), f"{name}, a worker a core": (1, usable_cpus())}
    return [System(each, "/predict", _lit(model, "onnx", graph, *setting), role) for each, setting in settings.items()]


def litserve(model: str, scratch: Path) -> list[System]:
    return _litserve_over(_stock_export(model, scratch), model, "LitServe", "peer")


def litserve_int8(model: str, scratch: Path) -> list[System]:
    if not (graph := scratch / "stock-int8.onnx").exists():
        _run(sys.executable, "-m", "benchmarks.peers.stock_int8", _stock_export(model, scratch), graph)
    return _litserve_over(graph, model, "LitServe int8", "inexact peer")


def openvino(model: str, scratch: Path) -> list[System]:
    start = _lit(model, "openvino", _stock_export(model, scratch), 1, usable_cpus())
    return [System("LitServe over OpenVINO, a worker a core", "/predict", start)]


def torchserve(model: str, scratch: Path) -> list[System]:
    if not shutil.which("java"):
        raise SystemExit("TorchServe needs Java 17. Install it, or leave TorchServe out with --systems.")
    tools, store = Path(sys.executable).parent, scratch / "torchserve"
    store.mkdir(exist_ok=True)
    mask = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False).mask_token
    handler = Path(__file__).with_name("peers") / "torchserve_handler.py"
    _run(tools / "torch-model-archiver", "-f", "--model-name=fill", "-v1", "--handler", handler, "--export-path", store)

    @contextmanager
    def start() -> Iterator[Service]:
        port = free_port()
        settings = {
            "inference_address": f"http://127.0.0.1:{port}",
            **{f"{kind}_address": f"http://127.0.0.1:{free_port()}" for kind in ("management", "metrics")},
            **{f"grpc_{kind}_port": free_port() for kind in ("inference", "management")},
            "default_workers_per_model": 1,
            "disable_system_metrics": "true",
            "default_response_timeout": 600,
        }
        (store / "config.properties").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        command = [tools / "torchserve", "--foreground", "--ncs", "--disable-token-auth", "--models", "fill=fill.mar"]
        command += ["--model-store", store, "--ts-config", store / "config.properties"]
        env = {"BENCHMARK_MODEL": model, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
        env |= {name: str(store) for name in ("LOG_LOCATION", "METRICS_LOCATION", "TEMP", "TMPDIR")}
        with started(command, port, env) as service:
            # Its /ping is healthy before any worker is.
            wait_until(lambda: service.client.post("/predictions/fill", json={"text": mask}).status_code != 503, 600)
            service.seconds_to_ready = time.monotonic() - service.started
            yield service
            for process in service.family():  # Its launcher does not pass SIGTERM on.
                process.kill()

    return [System("TorchServe and pipeline", "/predictions/fill", start)]


BUILDERS: dict[str, Callable[[str, Path], list[System]]] = {
    "reference": reference,
    "pipeline": pipeline,
    "torchserve": torchserve,
    "litserve": litserve,
    "litserve-int8": litserve_int8,
    "openvino": openvino,
    "no-flags": with_no_flags,
    "fp32": partial(anaume, precision="fp32"),
    "int16": partial(anaume, precision="int16"),
    "int8": partial(anaume, precision="int8", target="onnx"),
    "int8-native": partial(anaume, precision="int8", target="native"),
}
