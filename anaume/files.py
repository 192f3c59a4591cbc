"""Writes a file, or a folder's files, so that they appear whole or not at all."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
DRAFT_PREFIX = ".anaume-"


@contextmanager
def publishing(
    destination: Path, scratch: Path | None = None, check: Callable[[], None] = lambda: None
) -> Iterator[Path]:
    """Yields the path of a draft, which replaces the file `destination` if the block ends well and is removed if not.

    The draft lies in a hidden folder in `scratch`, or else beside `destination`.
    `check` runs just before the rename, and may raise to prevent it.
    """
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=scratch or destination.parent) as hidden:
        yield (draft := Path(hidden, destination.name))
        _sync(draft)
        check()
        draft.replace(destination)
        _sync_rename(destination.parent)


@contextmanager
def publishing_folder(destination: Path, move_last: str, outgoing: Callable[[], list[Path]]) -> Iterator[Path]:
    """Yields an empty folder, whose files are in `destination` if the block ends well and are removed if not.

    A folder that exists is never replaced, as it may hold other things or be a mounted volume. The files move into
    it, the one named `move_last` after the others. Just before that, `outgoing` lists the files that they supersede,
    or raises to prevent it. Nothing else is removed or overwritten.
    """
    parent = destination if destination.is_dir() else destination.parent
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=parent) as hidden:
        draft, retired = Path(hidden, "new"), Path(hidden, "old")
        draft.mkdir()
        retired.mkdir()
        yield draft
        files = sorted(draft.iterdir())
        for path in (*files, draft):
            _sync(path)
        moves = [(path, retired / path.name) for path in outgoing()]
        moves += [(path, destination / path.name) for path in files] if destination.exists() else [(draft, destination)]
        _move_all(sorted(moves, key=lambda move: move[0].name == move_last))
        _sync_rename(parent)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Makes every move, or none."""

    def move_back(source: Path, moved: Path) -> None:
        if not os.path.lexists(source):
            moved.rename(source)

    vacated = {source for source, _ in moves}
    for _, moved in moves:
        if moved not in vacated and os.path.lexists(moved):
            raise FileExistsError(errno.EEXIST, f"it would overwrite {moved}")
    with ExitStack() as undo:
        for source, moved in moves:
            undo.callback(move_back, source, moved)  # First, because Ctrl-C may come just as the rename returns.
            source.rename(moved)
        undo.pop_all()


def _sync_rename(folder: Path) -> None:
    """Otherwise a power cut could undo the rename and keep later changes."""
    with suppress(OSError):  # Some file systems cannot sync a folder, and the draft is published by now.
        _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
