"""Writes a bundle or a store as SageMaker's `model.tar.gz`."""

import gzip
import os
import tarfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from anaume.bundle.manifest import MANIFEST_FILE, Manifest, read_manifest
from anaume.bundle.store import DEFAULT_FILE, DEFAULT_MODEL_FILE, Store, visible_in, walk
from anaume.errors import AnaumeError, BundleError
from anaume.files import publishing

_MAX_MANIFEST_BYTES = 32 << 20


@dataclass
class Contents:
    root: Path
    bundles: dict[Path, Manifest] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        return [
            ":".join(folder.relative_to(self.root).parts) or manifest.label for folder, manifest in self.bundles.items()
        ]

    def add_bundle(self, folder: Path) -> None:
        self.bundles[folder] = manifest = read_manifest(folder)
        present = {path.name for path in visible_in(folder)}
        if stray := set(manifest.files) - present:
            raise BundleError(f"{folder / MANIFEST_FILE} lists {min(stray)!r}, which is not in its folder.")
        names = {MANIFEST_FILE, *manifest.files}
        self.files += [folder / name for name in sorted(names)]
        for name in sorted(present - names):
            self.leave_out(folder / name)

    def add_store(self) -> None:
        bundles, files = walk(self.root)
        for path in files:
            folder = path.parent
            if path.name == MANIFEST_FILE:
                raise BundleError(
                    f"{folder} is a bundle, but a store holds NAME/VERSION/: move its files to {folder}/1."
                )
            if path == self.root / DEFAULT_MODEL_FILE:
                if (name := Store(self.root).read_default_model()) not in [each.id.name for each in bundles]:
                    raise BundleError(f"{path} names the model {name}, which is not there. Correct it, or delete it.")
                self.files.append(path)
            elif path.name != DEFAULT_FILE or folder == self.root or not path.is_file():
                self.leave_out(path)
            elif (folder.name, version := Store(self.root).read_default(folder.name)) in [each.id for each in bundles]:
                self.files.append(path)
            else:
                raise BundleError(f"{path} names the version {version}, which is not there. Correct it, or delete it.")
        for bundle in bundles:
            self.add_bundle(bundle.folder)

    def leave_out(self, path: Path) -> None:
        self.left_out.append(str(path.relative_to(self.root)))


def write_archive(source: Path, out: Path, replace: bool) -> Contents:
    """Write `out`, or raise and leave it as it was."""

    def check_nothing_changed() -> None:
        for folder, manifest in contents.bundles.items():
            if read_manifest(folder) != manifest:
                raise BundleError(f"{folder} was replaced while it was being packed; pack it again.")
        _check_destination(out, replace)

    _check_destination(out, replace)
    try:
        contents = _list_contents(source)
        if out.resolve() in {path.resolve() for path in contents.files}:
            raise AnaumeError(f"{out} is one of the files to pack; choose another '--out'.")
        if out.exists() and out.stat().st_size and not _holds_only_bundles(out):
            raise AnaumeError(
                f"{out} is not an archive of bundles alone, as 'anaume pack' writes, so '--force' does not replace it. "
                "Delete it yourself, or choose another '--out'."
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        with publishing(out, check=check_nothing_changed) as new:
            _write(contents, new)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise AnaumeError(f"Cannot pack {source} into {out}: {error.strerror or error}{where}.") from error
    return contents


def _check_destination(out: Path, replace: bool) -> None:
    if os.path.lexists(out):
        if not out.is_file():
            raise AnaumeError(f"{out} exists and is not a file; give '--out' a name such as model.tar.gz.")
        if not replace:
            raise AnaumeError(f"{out} already exists; add '--force' to replace it.")


def _holds_only_bundles(file: Path) -> bool:
    """A checkpoint from SageMaker's training is called model.tar.gz too, and may be the only copy."""
    held, listed = set(), set()
    try:
        with tarfile.open(file, "r:gz") as archive:
            for entry in (entry for entry in archive if not entry.isdir()):
                held.add(name := Path(entry.name))
                if name.name == MANIFEST_FILE and entry.isfile() and (content := archive.extractfile(entry)):
                    files = Manifest.model_validate_json(content.read(_MAX_MANIFEST_BYTES)).files
                    listed |= {name, name.parent.parent / DEFAULT_FILE, *(name.parent / each for each in files)}
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError):
        return False
    return held <= listed | ({Path(DEFAULT_MODEL_FILE)} if listed else set())


def _list_contents(source: Path) -> Contents:
    contents = Contents(source)
    if (source / MANIFEST_FILE).exists():
        contents.add_bundle(source)
    elif source.is_dir():
        contents.add_store()
    if not contents.bundles:
        raise BundleError(f"{source} is neither a bundle nor a store of NAME/VERSION/ bundles. See 'anaume trace'.")
    return contents


def _write(contents: Contents, new: Path) -> None:
    names = [path.relative_to(contents.root) for path in contents.files]
    folders = sorted({folder for name in names for folder in name.parents} - {Path()})
    # Weights hardly compress, so a higher level only takes longer.
    with tarfile.open(new, "x:gz", compresslevel=1, format=tarfile.GNU_FORMAT, dereference=True) as archive:
        for name in (*folders, *names):
            archive.add(contents.root / name, name.as_posix(), recursive=False, filter=_readable_by_all)


def _readable_by_all(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode, entry.uid, entry.gid, entry.uname, entry.gname = 0o755 if entry.isdir() else 0o644, 0, 0, "", ""
    return entry
