"""Tells what kind of source was named, and opens it as a checkpoint's folder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from anaume.errors import TraceError
from anaume.files import FULL_DISK
from tracing.sources import mlflow_model, mlflow_registry, torchserve
from tracing.sources.adapter_base import is_earlier_step, with_base
from tracing.sources.source import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    HUB_NAME,
    Source,
    from_folder_or_hub,
    from_hub,
    is_weights_file,
)
from tracing.sources.sparse_modules import network_in
from tracing.sources.unpack import is_archive


@contextmanager
def located(source: str, revision: str | None, progress: Callable[[str], None]) -> Iterator[Source]:
    """What was unpacked or fetched for the source is removed when the block ends."""
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="anaume-", ignore_cleanup_errors=True))
            found = with_base(network_in(_open(source, revision, Path(scratch), progress)), Path(scratch), progress)
        except OSError as error:
            if error.errno in FULL_DISK:
                raise TraceError(
                    f"No room to open {source}: {error.strerror}. Free some space, or point TMPDIR elsewhere."
                ) from error
            raise TraceError(f"Cannot read {source}: {error}.") from error
        if not (found.folder / "config.json").is_file():
            beside = " beside it" if found.chosen else ""
            raise TraceError(f"{source} has no config.json{beside}, so it is not a Hugging Face checkpoint.")
        yield found


def locate_tokenizer(source: str) -> Source:
    if not (found := from_folder_or_hub(source)):
        raise TraceError(f"'--tokenizer' takes a folder or a Hub name such as 'owner/model', and {source} is neither.")
    return found


def _open(source: str, revision: str | None, scratch: Path, progress: Callable[[str], None]) -> Source:
    if source.startswith("models:"):
        if revision:
            raise TraceError("'--revision' is for Hub models. Name the version in the URI, as in models:/name/3.")
        return mlflow_registry.fetch(source, scratch, progress)
    path = Path(source).expanduser()
    if not path.exists():
        if is_archive(source) or source.endswith((".safetensors", ".ckpt", ".bin")):
            raise TraceError(f"There is no file {source}. An archive or a file of weights must be on this machine.")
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
    if path.is_dir():
        _check_no_adapter_below(path)
        return Source(path.resolve().name, path)
    if not is_weights_file(path.name):
        raise TraceError(f"{source} is a file; give the folder that holds config.json and the weights, or a .mar.")
    return Source(path.parent.resolve().name, path.parent, chosen=None if path.name in ADAPTER_WEIGHTS else path.name)


def _check_no_adapter_below(folder: Path) -> None:
    """peft saves an adapter that has a name in a folder of that name."""
    below = sorted(each.parent for each in folder.glob(f"*/{ADAPTER_CONFIG}") if not is_earlier_step(each.parent.name))
    if below and not (folder / ADAPTER_CONFIG).exists():
        raise TraceError(
            f"{folder} has an adapter in its folder {below[0].name}. To merge it, trace {below[0]}. "
            f"To leave it out, give the file of weights as the source, as in {folder / 'model.safetensors'}."
        )
