"""Tells a checkpoint from a bundle, and whether it has changed, without reading or downloading it."""

import os
import re
import uuid
from pathlib import Path
from typing import NamedTuple

from anaume.bundle.files import PROBES_FILE
from anaume.bundle.manifest import MANIFEST_FILE
from anaume.errors import BundleError
from tracing.sources.source import COMMIT, HUB_NAME, TOKENIZER_FILES, WEIGHT_FILES, files_in, matching
from tracing.sources.unpack import is_archive

_PACKAGE_MARKS = ("MLmodel", "MAR-INF")
_HUB_SECONDS = 3


class State(NamedTuple):
    files: list[tuple[str, int, int, int]]
    """For a local source, each file's name, size and times."""
    commit: str | None = None
    on_hub: bool = False

    @property
    def is_unknown(self) -> bool:
        """Whether the Hub did not answer."""
        return self.on_hub and self.commit is None


def path_of(source: str) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises for an unknown user)


def is_checkpoint(source: str) -> bool:
    """False for a bundle or a store, and for a path that does not exist, which is then reported as a missing bundle."""
    if os.path.lexists(path := path_of(source)):
        is_bundle = all(os.path.lexists(path / name) for name in (MANIFEST_FILE, PROBES_FILE))
        has_model = any(os.path.lexists(path / name) for name in ("config.json", *_PACKAGE_MARKS))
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


def state_of(source: str, revision: str | None = None) -> State:
    if source.startswith("models:"):  # A numbered version never changes. An alias or a stage may have moved.
        return State([], source if re.fullmatch(r"models:/[^/@]+/\d+", source) else uuid.uuid4().hex)
    if not (path := path_of(source)).exists():
        commit = revision if revision and COMMIT.fullmatch(revision) else _commit_on_hub(source, revision)
        return State([], commit, on_hub=True)
    if path.is_file():
        files = [path]
    elif any((path / mark).exists() for mark in _PACKAGE_MARKS):
        files = [file for file in path.rglob("[!.]*") if file.is_file()]
    else:  # A checkpoint's folder often holds logs and outputs too.
        files = list(matching(files_in(path), ["config.json", *TOKENIZER_FILES, *WEIGHT_FILES]).values())
    stats = {str(file.relative_to(path)): file.stat() for file in sorted(files)}
    # Tools that copy a file can keep its modification time, but not its change time.
    return State([(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats.items()])


def _commit_on_hub(name: str, revision: str | None) -> str | None:
    try:
        from huggingface_hub import model_info

        return model_info(name, revision=revision, timeout=_HUB_SECONDS).sha
    except Exception:  # If there is no bundle yet either, the trace reports the cause.
        return None
