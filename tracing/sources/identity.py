"""Tells a checkpoint from a bundle, and whether it has changed, without reading or downloading it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from anaume.bundle.files import PROBES_FILE
from anaume.bundle.manifest import MANIFEST_FILE
from anaume.errors import TraceError
from tracing.sources.unpack import is_archive

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
COMMIT = re.compile("[0-9a-f]{40}")
_CHECKPOINT_MARKS = ("config.json", "MLmodel", "MAR-INF")
_HUB_SECONDS = 3


class State(NamedTuple):
    files: list[tuple[str, int, int, int]]
    """For a local source, each file's name, size and times."""
    commit: str | None = None
    is_unknown: bool = False
    """Whether it is on the Hub, and the Hub did not answer."""


def is_checkpoint(source: str) -> bool:
    """False for a bundle or a store, and for a path that does not exist, which is then reported as a missing bundle."""
    if source.startswith("models:"):
        raise TraceError(
            f"{source} is in an MLflow registry. Make its bundle first: anaume trace {source} --out FOLDER"
        )
    path = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises for an unknown user, or a folder it cannot read)
    if os.path.lexists(path):
        has = {name for name in (*_CHECKPOINT_MARKS, MANIFEST_FILE, PROBES_FILE) if os.path.lexists(f"{path}/{name}")}
        is_bundle = {MANIFEST_FILE, PROBES_FILE} <= has
        return Path(path).is_file() or (not is_bundle and not has.isdisjoint(_CHECKPOINT_MARKS))
    # "bundles/mistyped" has the form of a Hub name too.
    return bool(HUB_NAME.fullmatch(source)) and not is_archive(source) and not Path(source.partition("/")[0]).is_dir()


def place_of(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source


def state_of(source: str, revision: str | None = None) -> State:
    path = Path(source).expanduser()
    if not path.exists():
        commit = revision if revision and COMMIT.fullmatch(revision) else _commit_on_hub(source, revision)
        return State([], commit, commit is None)
    # A training run keeps logs and more checkpoints below a checkpoint's folder, and tracing reads none of those.
    is_flat = not any((path / mark).exists() for mark in _CHECKPOINT_MARKS[1:])
    files = [path] if path.is_file() else sorted(path.glob("[!.]*" if is_flat else "**/[!.]*"))
    stats = {str(file.relative_to(path)): file.stat() for file in files if file.is_file()}
    # Tools that copy a file can keep its modification time, but not its change time.
    return State([(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats.items()])


def _commit_on_hub(name: str, revision: str | None) -> str | None:
    try:
        from huggingface_hub import model_info

        return model_info(name, revision=revision, timeout=_HUB_SECONDS).sha
    except Exception:  # If there is no bundle yet either, the trace reports the cause.
        return None
