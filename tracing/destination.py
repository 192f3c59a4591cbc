"""Checks the folder that a bundle is to be written to, and makes the bundle appear there whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anaume.bundle.manifest import MANIFEST_FILE, read_manifest
from anaume.errors import BundleError, TraceError
from anaume.files import DRAFT_PREFIX, FULL_DISK, publishing_folder


def check_destination(out: Path, replace: bool) -> list[Path]:
    """The files that a new bundle would supersede: an earlier bundle's manifest, and those that it lists."""
    if not out.exists() or _is_empty_folder(out):
        return []
    if not (out / MANIFEST_FILE).is_file():
        raise TraceError(f"{out} exists and is not a bundle; choose a new or empty folder for '--out'.")
    try:
        listed = {MANIFEST_FILE, *read_manifest(out, check_files=False).files}
    except BundleError as error:  # Other tools write a manifest.json too.
        raise TraceError(
            f"{out} is not a bundle that can be replaced: its {MANIFEST_FILE} is damaged, or is not from this anaume, "
            "so nothing tells which files are the bundle's. Empty the folder yourself, or choose another '--out'."
        ) from error
    if not replace:
        raise TraceError(f"{out} already holds a bundle; add '--force' to replace it.")
    return [path for path in out.iterdir() if path.name in listed and not path.is_dir()]


@contextmanager
def writing_bundle(out: Path, replace: bool) -> Iterator[Path]:
    """A hidden folder to fill, whose files are in `out` if the block ends well."""
    out = out.resolve()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with publishing_folder(out, MANIFEST_FILE, lambda: check_destination(out, replace)) as draft:
            yield draft
    except OSError as error:
        advice = "Free some space, or choose" if error.errno in FULL_DISK else "Choose"
        raise TraceError(f"Cannot write {out}: {error.strerror or error}. {advice} another '--out'.") from error


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(each.name.startswith((DRAFT_PREFIX, "lost+found")) for each in path.iterdir())
