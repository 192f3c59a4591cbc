"""Files and folders, on a disk or in S3."""

import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from anaume.errors import AnaumeError
from anaume.extras import needs_extra

Kind = Literal["file", "folder", "stream", "missing"]


@dataclass(frozen=True)
class Location(ABC):
    """Every method reports failure as an OSError."""

    path: str

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def child(self, name: str) -> "Location":
        return type(self)(f"{self.path}/{name}")

    def sibling(self, name: str) -> "Location":
        return type(self)(self.path.removesuffix(self.name) + name)

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this, or is under it."""
        return f"{other.path}/".startswith(f"{self.path.rstrip('/')}/")

    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def files(self) -> list[str]:
        """The files at any depth below this folder, relative to it."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def writing(self, scratch: "Location") -> AbstractContextManager[BinaryIO]:
        """The file appears whole when the block ends, or not at all. Meanwhile it may lie in the folder `scratch`."""

    @abstractmethod
    def remove(self, names: list[str]) -> None:
        """Remove these files from this folder."""


class LocalPath(Location):
    def holds(self, other: Location) -> bool:
        # Hard links, bind mounts and file systems that ignore case all give one file several names.
        if not isinstance(other, LocalPath) or not Path(self.path).exists():
            return False
        return any(level.exists() and level.samefile(self.path) for level in Path(other.path, "_").parents)

    def kind(self) -> Kind:
        path = Path(self.path)
        return "file" if path.is_file() else "folder" if path.is_dir() else "stream" if path.exists() else "missing"

    def files(self) -> list[str]:
        def fail(error: OSError) -> None:
            raise error

        walk = os.walk(self.path, onerror=fail, followlinks=True)
        return [str(Path(folder, name).relative_to(self.path)) for folder, _, names in walk for name in names]

    def reading(self) -> BinaryIO:
        return Path(self.path).open("rb")

    @contextmanager
    def writing(self, scratch: Location) -> Iterator[BinaryIO]:
        draft = Path(scratch.path, f"{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            folder = os.open(Path(self.path).parent, os.O_RDONLY)
            try:
                os.fsync(folder)  # Or a power cut could undo this rename and keep what followed it.
            finally:
                os.close(folder)
        finally:
            draft.unlink(missing_ok=True)

    def remove(self, names: list[str]) -> None:
        for name in names:
            Path(self.path, name).unlink(missing_ok=True)


def locate(path: str) -> Location:
    scheme = re.match(r"(\w+)://", path)
    if not scheme:
        return LocalPath(str(Path(path).absolute()))
    if scheme[1] != "s3":
        raise AnaumeError(f"{path} is neither a path nor an s3:// URL. Copy it here, or pipe it in and give '-'.")
    if not re.match(r"s3://[\w.-]+(/|$)", path):
        raise AnaumeError(f"{path} names no bucket. Write it as s3://BUCKET/KEY.")
    with needs_extra("s3", "An s3:// path"):
        from anaume_batch.s3 import S3Path
    return S3Path(path.rstrip("/"))
