"""Tells a checkpoint from a bundle, and whether it has changed, without reading or downloading it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from anaume.bundle.files import PROBES_FILE
from anaume.bundle.manifest import MANIFEST_FILE
from anaume.errors import BundleError
from tracing.sources.source import (
    CHECKPOINT_FILES,
    CHECKPOINT_MARKS,
    HUB_NAME,
    MODULE_FOLDERS,
    MODULES_FILE,
    adapter_base,
    files_in,
    is_weights_file,
    matching,
)
from tracing.sources.unpack import is_archive

_PACKAGE_MARKS = ("MLmodel", "MAR-INF")

State = list[tuple[str, int, int, int]]
"""Each file's name, size and times."""


def path_of(source: str) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises for an unknown user)


def is_checkpoint(source: str) -> bool:
    """False for a bundle or a store, and for a path that does not exist, which is then reported as a missing bundle."""
    if os.path.lexists(path := path_of(source)):
        is_bundle = all(os.path.lexists(path / name) for name in (MANIFEST_FILE, PROBES_FILE))
        has_model = any(os.path.lexists(path / name) for name in (*CHECKPOINT_MARKS, *_PACKAGE_MARKS))
        return path.is_file() or (has_model and not is_bundle)
    is_name = bool(HUB_NAME.fullmatch(source)) and not is_archive(source)
    if is_name and Path(owner := source.partition("/")[0]).is_dir():  # As in "bundles/mistyped".
        raise BundleError(
            f"{source} is not a bundle: there is no such folder in ./{owner}. If you mean the Hub's model of that "
            "name, run this from another folder."
        )
    return is_name or source.startswith("models:")


def place_of(source: str) -> str:
    if source.startswith("models:"):
        return f"{os.getenv('MLFLOW_REGISTRY_URI') or os.getenv('MLFLOW_TRACKING_URI') or Path.cwd()} {source}"
    return str(path.resolve()) if (path := path_of(source)).exists() else source


def is_on_hub(source: str) -> bool:
    return bool(HUB_NAME.fullmatch(source)) and not path_of(source).exists()


def is_alias(source: str) -> bool:
    """Whether it is an MLflow URI that can move, as an alias or a stage can and a version's number or an id cannot."""
    return source.startswith("models:") and not re.fullmatch(r"models:/([^/@]+/\d+|m-[^/@]+)/?", source)


def state_of(source: str) -> State:
    """Of the local files that tracing may read. It is empty for a source that is not on this machine."""
    if not (path := path_of(source)).exists():
        return []
    if path.is_file():
        return sizes_and_times([path], path) + (_folder_state(path.parent) if is_weights_file(path.name) else [])
    return _folder_state(path)


def _folder_state(path: Path) -> State:
    if any((path / mark).exists() for mark in _PACKAGE_MARKS):
        files = [file for file in path.rglob("[!.]*") if file.is_file()]
    else:
        files = _checkpoint_files(path)
    state = sizes_and_times(files, path)
    for base in filter(None, map(adapter_base, sorted({file.parent for file in files}))):
        state += sizes_and_times(_checkpoint_files(folder := path_of(base.name)), folder)
    return state


def sizes_and_times(files: Iterable[Path], root: Path) -> State:
    stats = {str(file.relative_to(root)): file.stat() for file in sorted(files)}
    # Tools that copy a file can keep its modification time, but not its change time.
    return [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats.items()]


def _checkpoint_files(folder: Path) -> list[Path]:
    """Such a folder often holds logs and outputs too."""
    modules = folder.glob(MODULE_FOLDERS) if (folder / MODULES_FILE).is_file() else ()
    return [path for each in (folder, *modules) for path in matching(files_in(each), CHECKPOINT_FILES).values()]
