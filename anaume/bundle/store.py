"""A store is a folder of `NAME/VERSION/` bundles. docs/store.md has the format."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_state_dir

from anaume.bundle.manifest import MANIFEST_FILE, ModelId
from anaume.errors import BundleError, InvalidRequest, UnknownModel
from anaume.files import publishing
from anaume.private_folders import private_folders, temporary_parents

log = logging.getLogger(__name__)

DEFAULT_FILE, DEFAULT_MODEL_FILE = "default.json", "default-model.json"
_FORMAT_VERSION = 1


class StoredBundle(NamedTuple):
    id: ModelId
    folder: Path

    def size(self) -> int:
        """The bytes in its files, as an estimate of the memory that it takes."""
        return sum(path.stat().st_size for path in self.folder.iterdir())


class _Choice(NamedTuple):
    """A default that a store saves in a file. Unless more is given, it is the version of the model in `folder`."""

    folder: str
    file: str = DEFAULT_FILE
    field: str = "version"
    example: str = "2"

    def read(self, path: Path) -> str | None:
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > _FORMAT_VERSION:
                raise BundleError(f"{path} has a format version above {_FORMAT_VERSION}. Upgrade anaume, or delete it.")
            return str(content[self.field])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            example = self._content(self.example)
            raise BundleError(f"Cannot read {path} ({error!r}). Delete it, or make it like {example}.") from None

    def write(self, path: Path, value: str) -> None:
        with publishing(path) as draft:
            draft.write_text(self._content(value))

    def _content(self, value: str) -> str:
        return json.dumps({"format_version": _FORMAT_VERSION, self.field: value})


_DEFAULT_MODEL = _Choice("", DEFAULT_MODEL_FILE, "model", "english")


def visible_in(folder: Path) -> list[Path]:
    """Hidden entries are bundles that are still being written, or a volume's own files."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "lost+found")


def walk(root: Path, list_folder: Callable[[Path], list[Path]] = visible_in) -> tuple[list[StoredBundle], list[Path]]:
    """A store's `NAME/VERSION/` folders, and the files beside them and beside the `NAME/` folders."""
    paths = [each for path in list_folder(root) for each in (list_folder(path) if path.is_dir() else [path])]
    bundles = [StoredBundle(ModelId(path.parent.name, path.name), path) for path in paths if path.is_dir()]
    return bundles, [path for path in paths if not path.is_dir()]


def version_order(version: str) -> tuple[bool, list[tuple[int, str]]]:
    """Numbers compare as numbers, so 10 follows 9. Any other version, such as 2.bak or 3-rc1, is below them all."""
    numeric = re.fullmatch(r"[vV]?([0-9]+([._-][0-9]+)*)", version)
    parts = re.findall(r"([0-9]+)|([^0-9]+)", numeric[1] if numeric else version)
    return bool(numeric), [(int(digits or -1), other) for digits, other in parts]


class Store:
    is_multi_model = False

    def __init__(self, root: Path) -> None:
        self.root = root

    def scan(self) -> list[StoredBundle]:
        """The bundles that may be served. The others are logged."""
        bundles, files = walk(self.root.absolute(), _readable_in)
        for folder in (path.parent for path in files if path.name == MANIFEST_FILE):
            log.warning(
                "Leaving out %s: in a store, a bundle goes in a version's folder, such as %s/1.", folder, folder
            )
        for bundle in list(bundles):
            try:
                self.check(bundle)
            except (InvalidRequest, UnknownModel) as error:
                log.warning("Leaving out %s. %s", bundle.folder, error)
                bundles.remove(bundle)
        return bundles

    def find(self, name: str, version: str | None, path: str | None) -> StoredBundle:
        """The bundle at `path`, or else at `name`/`version`. A model's own folder gives its highest version."""
        folder = self._inside(path or "/".join(filter(None, (name, version))))
        if not os.path.isfile(folder / MANIFEST_FILE):  # noqa: PTH113 (Path.is_file raises for a long name)
            folder = max(_readable_in(folder), key=lambda each: version_order(each.name), default=folder)
        self.check(bundle := StoredBundle(ModelId(name, version or folder.name), folder))
        if not self.is_multi_model and not re.fullmatch(r"[^./][^/]*", name):
            raise InvalidRequest(f"{name[:200]!r} cannot be a model's name. Give NAME or NAME:VERSION.")
        return bundle

    def path_of(self, bundle: StoredBundle) -> str:
        return os.path.relpath(bundle.folder, self.root)

    def check(self, bundle: StoredBundle) -> None:
        """Refuses a folder that is no bundle, or that links outside. Links can change, so check before each load."""
        self._inside(folder := bundle.folder)
        if not os.path.isfile(folder / MANIFEST_FILE):  # noqa: PTH113
            raise UnknownModel(f"The store has no bundle at {os.path.relpath(folder, self.root)[:200]!r}.")
        for path in folder.iterdir():
            self._inside(path)

    def read_default(self, name: str) -> str | None:
        return self._read_choice(_Choice(name))

    def write_default(self, bundle: StoredBundle) -> bool:
        """Returns whether the choice is in the store. If it cannot be, this user's own folder keeps it."""
        if self.id_of(bundle) != bundle.id:
            return False  # It was loaded under another name, which a restart will not know.
        return self._write_choice(_Choice(bundle.id.name), bundle.id.version)

    def read_default_model(self) -> str | None:
        """The name that is saved for the requests that name no model."""
        return self._read_choice(_DEFAULT_MODEL)

    def hold_default_model(self, name: str) -> None:
        if self.read_default_model() != name:
            self._write_choice(_DEFAULT_MODEL, name)

    def hold_default(self, default: StoredBundle, tried: ModelId) -> None:
        """Saves this as the default, unless the saved one is in the store, and is not the one that is being tried."""
        saved = self.read_default(tried.name)
        if not saved or saved == tried.version or not (self.root / tried.name / saved).is_dir():
            self.write_default(default)

    def id_of(self, bundle: StoredBundle) -> ModelId | None:
        """What a fresh start would call it, if that would find it."""
        folder = bundle.folder
        is_found = os.path.realpath(folder.parent.parent) == os.path.realpath(self.root)
        return ModelId(folder.parent.name, folder.name) if is_found else None

    def _read_choice(self, choice: _Choice) -> str | None:
        stored = choice.read(self.root / choice.folder / choice.file)
        own = map(choice.read, self._own_default_files(choice.folder, stored, create=False))
        return next(filter(None, own), stored)

    def _write_choice(self, choice: _Choice, value: str) -> bool:
        in_store = self.root / choice.folder / choice.file
        try:
            choice.write(self._inside(choice.folder) / choice.file, value)
            is_stored = True
        except (OSError, InvalidRequest) as error:
            log.warning("%s cannot be written, so %s is the default only on this machine: %s", in_store, value, error)
            is_stored = False
        with suppress(OSError, BundleError):
            for path in self._own_default_files(choice.folder, choice.read(in_store), create=not is_stored):
                if not is_stored:
                    choice.write(path, value)
                    break
                path.unlink(missing_ok=True)
        return is_stored

    def _own_default_files(self, name: str, stored: str | None, create: bool) -> Iterator[Path]:
        """Their name depends on the store's own choice, so that a later change to that one overrides them."""
        key = hashlib.sha256(json.dumps([str(self.root.absolute()), name, stored]).encode()).hexdigest()[:16]
        folders = private_folders([user_state_dir(), *temporary_parents()], create)
        return (folder / f"default-{key}.json" for folder in folders)

    def _inside(self, path: str | Path) -> Path:
        """The path is checked before anything is read, so that a refusal reveals nothing outside the store."""
        refusal = InvalidRequest("Models load only from inside the store: not from a URL, through '..' or by a link.")
        if "://" in str(path) or "\0" in str(path) or (isinstance(path, str) and ".." in Path(path).parts):
            raise refusal
        whole = self.root.absolute() / path
        if not Path(os.path.realpath(whole)).is_relative_to(os.path.realpath(self.root)):
            raise refusal
        return whole


def _readable_in(folder: Path) -> list[Path]:
    try:
        return [path for path in visible_in(folder) if path.is_dir() or path.name == MANIFEST_FILE]
    except OSError as error:
        if isinstance(error, PermissionError):
            log.warning("Cannot read %s: %s", folder, error.strerror)
        return []
