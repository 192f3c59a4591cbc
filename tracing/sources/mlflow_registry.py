"""Downloads a model from an MLflow registry."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from anaume.errors import DownloadError, TraceError
from anaume.extras import needs_extra
from anaume.files import FULL_DISK
from tracing.sources import mlflow_model
from tracing.sources.pins import pin, pinned
from tracing.sources.source import Source

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # With MLflow's own 7, a mistyped address takes four minutes to fail.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
}
_LOCAL_REGISTRIES = ("mlflow.db", "mlruns")


def fetch(uri: str, scratch: Path, progress: Callable[[str], None]) -> Source:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    with needs_extra("mlflow", "Tracing from an MLflow registry"):
        from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
    if re.fullmatch("models:/(?!m-)[^/@]+/?", uri):  # MLflow would take it for a logged model's id.
        raise TraceError(f"{uri} names no version. Write it as {uri.rstrip('/')}/1, or end it in /latest or @ALIAS.")
    if not os.getenv("MLFLOW_TRACKING_URI") and not any(Path(name).exists() for name in _LOCAL_REGISTRIES):
        # MLflow would make an empty database in the working folder, even if MLFLOW_REGISTRY_URI is set.
        raise TraceError(f"Set MLFLOW_TRACKING_URI to the MLflow server or database that holds {uri}.")

    folder = scratch / "mlflow"
    folder.mkdir()
    with _explained(uri):
        # It resolves an alias or a stage once, so the version is that of the files even if the alias moves.
        artifacts = ModelsArtifactRepository(pinned(uri) or uri.rstrip("/"))
        description = artifacts.download_artifacts(mlflow_model.DESCRIPTION, str(folder))
    name, version = artifacts.model_name, artifacts.model_version
    origin = f"models:/{name}/{version}" if name else uri.rstrip("/")
    pin(uri, origin)
    mlflow_model.read_description(Path(description), origin)
    progress(f"Downloading {origin}")
    with _explained(uri):
        downloaded = artifacts.download_artifacts("", str(folder))
    source = mlflow_model.read(Path(downloaded), origin, scratch, progress)
    return replace(source, name=name, version=str(version)) if name else source


@contextmanager
def _explained(uri: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise TraceError(f"MLflow needs the module '{error.name}' to reach {uri}; install it.") from error
    except Exception as error:  # Each kind of registry and of artifact store has exceptions of its own.
        if isinstance(error, OSError) and error.errno in FULL_DISK:
            raise
        cause = " ".join(str(error).split())[:500].rstrip(".") or type(error).__name__
        raise DownloadError(
            f"Could not get {uri} from the MLflow registry: {cause}. "
            "Check the URI, MLFLOW_TRACKING_URI and MLflow's credentials."
        ) from error
