"""One request's folder in the cache: its bundles, its pins, and the locks that let processes share it."""

import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import TypeAdapter

from anaume.bundle.manifest import Manifest, read_manifest
from anaume.errors import BundleError, TraceError
from anaume.files import publishing
from tracing.sources.identity import sizes_and_times
from tracing.sources.source import COMMIT

FORMAT_VERSION = 1
_BUNDLE_NAME = re.compile("[0-9a-f]{12}(-auto)?-[0-9a-f]{12}")


class CacheFolder:
    lock: int
    """The descriptor of the folder's lock, within `locked`."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self.draft = path, path / "new"
        # They are kept outside the bundles, so that no damage to a bundle can lose them.
        self._pins = path / "pins.json"
        self.is_writable = os.access(path, os.W_OK)

    @contextmanager
    def locked(self, on_waiting: Callable[[], None]) -> Iterator[None]:
        with _locked(self.path, fcntl.LOCK_EX, on_waiting) as self.lock:
            yield

    @contextmanager
    def using(self, bundle: Path) -> Iterator[None]:
        with _locked(bundle, fcntl.LOCK_SH):
            try:
                yield
            except Exception:
                # A disk can spoil a file and leave its size and times alone. The next start then looks closer.
                with suppress(OSError):
                    _beside(bundle, "whole").unlink()
                raise

    def bundles(self) -> list[Path]:
        """Newest first, and with the damaged ones."""
        found = [path for path in self.path.iterdir() if _BUNDLE_NAME.fullmatch(path.name)]
        return sorted(found, key=_traced_at, reverse=True)

    def manifests(self) -> dict[Path, Manifest]:
        """Those that can be read, newest first."""
        found = {}
        for bundle in self.bundles():
            with suppress(BundleError):
                found[bundle] = read_manifest(bundle, check_files=False)
        return found

    def is_whole(self, bundle: Path) -> bool:
        """Hashing a large model takes seconds, so it is done only if a file has changed since the last time."""
        try:
            state, note = json.dumps(sizes_and_times(bundle.iterdir(), bundle)).encode(), _beside(bundle, "whole")
            if note.is_file() and note.read_bytes() == state:
                return True
            read_manifest(bundle)
        except (OSError, BundleError):
            return False
        with suppress(OSError):  # A full or read-only cache can still be served from.
            note.write_bytes(state)
        return True

    def read_pins(self) -> dict[str, str] | None:
        """None if they are missing or damaged."""
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            content = json.loads(self._pins.read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise TraceError(
                    f"{self._pins} has format version {version}, and this anaume reads up to {FORMAT_VERSION}. "
                    "Upgrade anaume, or point ANAUME_HOME elsewhere."
                )
            return TypeAdapter(dict[str, str]).validate_python(content["pins"])
        return None

    def pins_under_other_flags(self) -> dict[str, str]:
        """The Hub's commits that the same source is on, since a new flag or device is no request for a newer model."""
        pins: dict[str, str] = {}
        others = self.path.parent.glob(f"{self.path.name[:-12]}{'?' * 12}/{self._pins.name}")
        for path in sorted(others, key=lambda path: path.stat().st_mtime_ns):
            with suppress(OSError, TraceError):
                pins |= CacheFolder(path.parent).read_pins() or {}
        return {key: value for key, value in pins.items() if COMMIT.fullmatch(value)}

    def write_pins(self, pins: dict[str, str]) -> None:
        with publishing(self._pins) as draft:
            draft.write_text(json.dumps({"format_version": FORMAT_VERSION, "pins": pins}, indent=2) + "\n")

    def publish(self, name: str) -> Path:
        """Makes the draft the bundle of that name."""
        if os.path.lexists(bundle := self.path / name):
            bundle.rename(self.path / uuid.uuid4().hex)
        self.is_whole(self.draft.rename(bundle))  # So that the next start need not hash it.
        return bundle

    def remove_unused(self, keep: Collection[Path]) -> None:
        """The other bundles that no process is using, and the drafts that a killed trace left."""
        for each in [path for path in self.path.iterdir() if path.is_dir() and path not in keep]:
            with suppress(OSError), _locked(each, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(each)
                _beside(each, "lock").unlink()
                _beside(each, "whole").unlink()


def _traced_at(bundle: Path) -> int:
    """By its oldest file, since damage makes a file and its folder look new."""
    return min(path.lstat().st_mtime_ns for path in (bundle, *bundle.glob("*")))


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f".{folder.name}.{suffix}")


@contextmanager
def _locked(folder: Path, kind: int, on_waiting: Callable[[], None] = lambda: None) -> Iterator[int]:
    """The system releases the lock however the process ends. It is on a file, since NFS cannot lock a folder."""
    access = os.O_RDWR if os.access(folder.parent, os.W_OK) else os.O_RDONLY  # A cache in an image may be read-only.
    descriptor = os.open(_beside(folder, "lock"), access | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_waiting()
            fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)
