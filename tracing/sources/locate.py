"""Tells what kind of source was named, and opens it as a checkpoint's folder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from anaume.errors import TraceError
from anaume.files import FULL_DISK
from tracing.sources import mlflow_model, mlflow_registry, torchserve
from tracing.sources.source import HUB_NAME, Source, from_hub
from tracing.sources.unpack import is_archive


@contextmanager
def located(source: str, revision: str | None, progress: Callable[[str], None]) -> Iterator[Source]:
    """What was unpacked or fetched for the source is removed when the block ends."""
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="anaume-", ignore_cleanup_errors=True))
            found = _open(source, revision, Path(scratch), progress)
        except OSError as error:
            if error.errno in FULL_DISK:
                raise TraceError(
                    f"No room to open {source}: {error.strerror}. Free some space, or point TMPDIR elsewhere."
                ) from error
            raise TraceError(f"Cannot read {source}: {error}.") from error
        if not (found.folder / "config.json").is_file():
            raise TraceError(f"{source} has no config.json, so it is not a Hugging Face checkpoint.")
        yield found


def locate_tokenizer(source: str) -> Source:
    path = Path(source).expanduser()
    if path.is_dir():
        return Source(path.resolve().name, path)
    if path.exists() or not HUB_NAME.fullmatch(source):
        raise TraceError(f"'--tokenizer' takes a folder or a Hub name such as 'owner/model', and {source} is neither.")
    return from_hub(source, None)


def _open(source: str, revision: str | None, scratch: Path, progress: Callable[[str], None]) -> Source:
    if source.startswith("models:"):
        if revision:
            raise TraceError("'--revision' is for Hub models. Name the version in the URI, as in models:/name/3.")
        return mlflow_registry.fetch(source, scratch, progress)
    path = Path(source).expanduser()
    if not path.exists():
        if is_archive(source):
            raise TraceError(f"There is no file {source}. An archive must be on this machine.")
        if not HUB_NAME.fullmatch(source):
            raise TraceError(
                f"{source} is neither an existing folder nor a Hub name such as 'owner/model', "
                "nor an MLflow URI such as 'models:/name/3'."
            )
        return from_hub(source, revision)
    if revision:
        raise TraceError(f"{source} is a local {'folder' if path.is_dir() else 'file'}; '--revision' is for the Hub.")
    if (path / mlflow_model.DESCRIPTION).is_file():
        return mlflow_model.read(path, path.resolve().name, scratch, progress)
    if (path / torchserve.MANIFEST).is_file() or (path.is_file() and is_archive(source)):
        return torchserve.read(path, scratch, progress)
    if not path.is_dir():
        raise TraceError(f"{source} is a file; give the folder that holds config.json and the weights, or a .mar.")
    return Source(path.resolve().name, path)
