"""A bundle appears whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anaume.errors import TraceError
from anaume.manifest import MANIFEST_FILE
from model_server.probes import PROBES_FILE

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_destination(out: Path, replace: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    # Other tools write a manifest.json too.
    if not ((out / MANIFEST_FILE).is_file() and (out / PROBES_FILE).is_file()):
        raise TraceError(f"{out} exists and is not a bundle; choose a new or empty folder for '--out'.")
    if not replace:
        raise TraceError(f"{out} already holds a bundle; add '--force' to replace it.")


@contextmanager
def staged(out: Path, replace: bool) -> Iterator[Path]:
    """A hidden folder to fill, which becomes `out` if the block ends well and vanishes if not."""
    out = out.resolve()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{out.name}.", dir=out.parent))
        new, old = scratch / "new", scratch / "old"
        try:
            new.mkdir()
            yield new
            for path in (*new.iterdir(), new):
                _sync(path)
            check_destination(out, replace)
            if out.exists():
                out.rename(old)
            new.rename(out)
            _sync(out.parent)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        mend = "Free some space, or choose" if error.errno in FULL_DISK else "Choose"
        raise TraceError(f"Cannot write {out}: {error.strerror or error}. {mend} another '--out'.") from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
