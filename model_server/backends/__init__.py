"""Chooses a bundle's backend. Each is imported on demand, since an installation holds only its own."""

from pathlib import Path

from anaume.errors import BundleError
from anaume.extras import needs_extra
from anaume.manifest import Manifest
from anaume.settings import EngineSettings
from model_server.backends.base import Backend

ONNX_FILE = "model.onnx"
TORCHSCRIPT_FILE = "model.pt"


def load_backend(folder: Path, manifest: Manifest, settings: EngineSettings) -> Backend:
    if manifest.target == "onnx":
        if settings.device != "cpu":
            raise BundleError(
                f"An onnx bundle runs on the CPU, not on {settings.device}. Trace with '--target torchscript'."
            )
        with needs_extra("onnx", "Serving an onnx bundle"):
            from model_server.backends.onnx import OnnxBackend
        return OnnxBackend(folder / ONNX_FILE, settings.threads)
    with needs_extra("torchscript", "Serving a torchscript bundle"):
        from model_server.backends.torchscript import TorchScriptBackend
    return TorchScriptBackend(folder / TORCHSCRIPT_FILE, settings.threads, settings.device)
