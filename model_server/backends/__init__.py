"""Chooses a bundle's backend. Each is imported on demand, since an installation has only its own runtime."""

import logging
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path

from anaume.bundle.manifest import NEURON_TARGETS, Manifest
from anaume.errors import BundleError, NoAccelerator
from anaume.extras import needs_extra
from anaume.settings import EngineSettings
from model_server.backends.base import Backend

log = logging.getLogger(__name__)

# For each target: what here makes its backend from a bundle, and the extra that installs its runtime.
BACKENDS = {
    "onnx": ("onnx:OnnxBackend", "onnx"),
    "native": ("native:NativeBackend", "native"),
    "torchscript": ("torchscript:TorchScriptBackend", "torchscript"),
    **dict.fromkeys(NEURON_TARGETS, ("neuron:load", "torchscript")),
}

# ONNX Runtime reports to its makers unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load_backend(folder: Path, manifest: Manifest, settings: EngineSettings) -> tuple[Backend, str | None]:
    """The backend, and the reason if it is a fallback."""
    check_device(manifest.target, settings.device)
    if settings.require_accelerator and settings.device == "cpu" and manifest.target not in NEURON_TARGETS:
        raise BundleError(
            f"ANAUME_REQUIRE_ACCELERATOR is set, but this {manifest.target} bundle would run on the CPU. "
            "Unset it, or trace with '--target inf1' or '--target inf2'."
        )
    try:
        return _load(manifest.target, folder, manifest, settings), None
    except NoAccelerator as error:
        if settings.require_accelerator:
            raise
        log.error("Falling back to the CPU, which is much slower. %s", error)
        return _load("torchscript", folder, manifest, settings), str(error)


def check_device(target: str, device: str) -> None:
    """Raises unless this machine can run the target's bundles on the device."""
    if device == "cpu":
        return
    if target != "torchscript":
        raise BundleError(f"A bundle for {target} does not run on {device}. Trace with '--target torchscript'.")
    with needs_extra("torchscript", f"Running on {device}"):
        from model_server.backends.cuda import check_gpu
    check_gpu(device)


def import_backend(target: str, purpose: str) -> Callable[[Path, Manifest, EngineSettings], Backend]:
    """What makes the target's backend. It raises if the runtime is not installed."""
    name, extra = BACKENDS[target]
    with needs_extra(extra, purpose):
        make: Callable[[Path, Manifest, EngineSettings], Backend] = pkgutil.resolve_name(f"{__name__}.{name}")
    return make


def _load(target: str, folder: Path, manifest: Manifest, settings: EngineSettings) -> Backend:
    return import_backend(target, f"Serving a bundle for {manifest.target}")(folder, manifest, settings)
