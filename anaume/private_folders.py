"""Folders for what a server remembers outside its store, which may be read-only or shared by several servers."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def temporary_parents() -> list[str]:
    """A container with a read-only root can still write to /dev/shm."""
    return [*filter(None, [os.getenv("TMPDIR")]), "/tmp", "/dev/shm"]


def private_folders(parents: Iterable[str], create: bool) -> Iterator[Path]:
    """This user's own folder in each parent that has a writable one."""
    for parent in parents:
        folder = Path(parent, f"anaume-{os.getuid()}").absolute()
        with suppress(OSError):
            if create:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            found = folder.lstat()
            # Another user who could write here could choose which model answers. The group may, because
            # Kubernetes opens a volume's folders to the pod's own group.
            is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o002
            if is_private and os.access(folder, os.W_OK):
                yield folder
