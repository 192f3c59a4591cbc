"""Finds the Hugging Face checkpoint in a TorchServe archive. The handler is never read."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from anaume.errors import TraceError
from tracing.sources.adapter_base import is_earlier_step, with_base
from tracing.sources.config_files import add_defaults, read_mapping, section, text
from tracing.sources.source import (
    ADAPTER_CONFIG,
    ADAPTER_FILES,
    ADAPTER_WEIGHTS,
    HUB_NAME,
    IDF_FILE,
    MODULES_FILE,
    PICKLED,
    SHARD,
    TOKENIZER_FILES,
    VOCABULARIES,
    WEIGHT_FILES,
    Source,
    files_in,
    from_hub,
    gather,
    matching,
)
from tracing.sources.sparse_modules import network_in
from tracing.sources.unpack import Files, Unpacker, is_archive
from tracing.sources.weights import is_torchscript, torchscript_refused

MANIFEST = PurePosixPath("MAR-INF/MANIFEST.json")
_ROOT = PurePosixPath()
_USUAL_NAMES = ("model.safetensors", "pytorch_model.bin", *ADAPTER_WEIGHTS)
# People whose handler finds its own weights give --serialized-file a dummy.
_PLACEHOLDER_BYTES = 64 << 10

Folder = dict[str, Path]


def read(archive: Path, scratch: Path, progress: Callable[[str], None]) -> Source:
    """`archive` is a file in any of the archiver's formats, or the folder that its "no-archive" writes."""
    origin = archive.resolve().name if archive.is_dir() else archive.name
    unpacker = Unpacker(scratch / "unpacked")
    files = _from_root(_list(archive) if archive.is_dir() else unpacker.unpack(archive, origin))
    model = section(read_mapping(files[MANIFEST], f"{MANIFEST} of {origin}") if MANIFEST in files else {}, "model")
    contents = _Contents(files, origin, text(model, "serializedFile"))
    for name in sorted(name for name in files if is_archive(name.name)):
        # Once the model is whole, another archive matters only if it holds an adapter.
        is_needed = not contents.is_complete
        with nullcontext() if is_needed else suppress(TraceError):
            inner = unpacker.unpack(files[name], f"{name} in {origin}")
            if is_needed or any(each.name == ADAPTER_CONFIG for each in inner):
                contents.add({name / inner_name: path for inner_name, path in inner.items()})

    home, weights = contents.weights()
    found = weights | matching(contents.nearest(home, _has_config, "config.json"), ["config.json"])
    tokenizer = contents.nearest(home, _has_vocabulary, "tokenizer")
    handler = _handler_settings(contents.folders[_ROOT], text(model, "configFile"), origin)
    if not tokenizer and HUB_NAME.fullmatch(base := text(handler, "model_name")):
        progress(f"It holds no tokenizer; downloading that of {base}, which its handler's settings name")
        tokenizer = files_in(from_hub(base, None).folder)
    source = Source(
        origin,
        gather(found | matching(tokenizer, TOKENIZER_FILES), scratch),
        name=text(model, "modelName") or None,
        version=text(model, "modelVersion") or None,
    )
    if matching(contents.folders[home], [MODULES_FILE, IDF_FILE]):
        below = {str(name.relative_to(home)): path for name, path in contents.files.items() if home in name.parents}
        source = replace(source, sparse_root=network_in(Source(origin, gather(below, scratch))).sparse_root)
    source = with_base(source, scratch, progress)
    if isinstance(lowercase := handler.get("do_lower_case"), bool):
        add_defaults(source, "tokenizer_config.json", do_lower_case=lowercase)
    return source


class _Contents:
    """The archive's folders, with each inner archive as one more."""

    def __init__(self, files: Files, origin: str, serialized: str) -> None:
        self.folders: dict[PurePosixPath, Folder] = defaultdict(dict)
        self._origin, self.files = origin, dict[PurePosixPath, Path]()
        self.add(files)
        self._serialized = self._serialized_weights(serialized)

    def add(self, files: Files) -> None:
        self.files |= files
        for name, path in files.items():
            self.folders[name.parent][name.name] = path

    @property
    def is_complete(self) -> bool:
        folders = self.folders.values()
        has_weights = bool(self._serialized) or any(map(_has_weights, folders))
        return has_weights and any(map(_has_config, folders)) and any(map(_has_vocabulary, folders))

    def weights(self) -> tuple[PurePosixPath, Folder]:
        """The files of the weights and of any adapter, and the folder of the one that was trained last."""
        home = _ROOT if self._serialized else self._outermost(_has_weights, "checkpoint")
        weights = {} if home is None else self._serialized or matching(self.folders[home], WEIGHT_FILES)
        if (adapter := self._adapter(home)) is not None:
            return adapter, weights | matching(self.folders[adapter], ADAPTER_FILES)
        if home is None:
            raise self._no_weights()
        return home, weights

    def _adapter(self, home: PurePosixPath | None) -> PurePosixPath | None:
        if home is not None and _has_adapter(self.folders[home]):
            return home
        # The weights above a Trainer's steps are its result.
        steps = [each for place, each in self.folders.items() if home in place.parents and is_earlier_step(place.name)]
        return self._outermost(lambda folder: _has_adapter(folder) and folder not in steps, "adapter")

    def nearest(self, home: PurePosixPath, holds: Callable[[Folder], bool], what: str) -> Folder:
        """Beside the weights if it is there, else the only one in the archive."""
        place = home if holds(self.folders[home]) else self._outermost(holds, what)
        return {} if place is None else self.folders[place]

    def _outermost(self, holds: Callable[[Folder], bool], what: str) -> PurePosixPath | None:
        """A training run's folder holds the final model, and earlier ones below it."""
        places = {place for place, folder in self.folders.items() if holds(folder)}
        outer = sorted(place for place in places if places.isdisjoint(place.parents))
        if len(outer) > 1:
            raise TraceError(
                f"{self._origin} holds more than one {what}: in {', '.join(map(str, outer[:5]))}. "
                "Unpack it, and trace the folder that you mean."
            )
        return outer[0] if outer else None

    def _serialized_weights(self, name: str) -> Folder:
        """The --serialized-file, if it is a model's weights under a name of its owner's choosing."""
        path = self.folders[_ROOT].get(name)
        if path is None or path.stat().st_size < _PLACEHOLDER_BYTES:
            return {}
        if name in _USUAL_NAMES or SHARD.search(name) or is_torchscript(path):
            return {}
        if name.endswith(".safetensors"):
            return {"model.safetensors": path}
        return {"pytorch_model.bin": path} if name.endswith(PICKLED) else {}

    def _no_weights(self) -> TraceError:
        for name, path in self.folders[_ROOT].items():
            if is_torchscript(path):
                return torchscript_refused(name, self._origin)
        return TraceError(
            f"{self._origin} holds neither model.safetensors nor pytorch_model.bin, nor weights as its "
            "--serialized-file. If its handler downloads the model, trace that model by its Hub name."
        )


def _list(folder: Path) -> Files:
    return {PurePosixPath(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def _from_root(files: Files) -> Files:
    """The "tgz" format puts everything in a folder named for the model."""
    tops = {name.parts[0] for name in files}
    if len(tops) == 1 and (top := PurePosixPath(*tops)) / MANIFEST in files:
        return {name.relative_to(top): path for name, path in files.items() if name != top}
    return files


def _has_weights(folder: Folder) -> bool:
    return bool(matching(folder, WEIGHT_FILES))


def _has_adapter(folder: Folder) -> bool:
    return ADAPTER_CONFIG in folder


def _has_vocabulary(folder: Folder) -> bool:
    return bool(matching(folder, VOCABULARIES))


def _has_config(folder: Folder) -> bool:
    """Handlers have files called config.json too."""
    if "config.json" not in folder:
        return False
    try:
        return not {"model_type", "vocab_size"}.isdisjoint(read_mapping(folder["config.json"], "config.json"))
    except TraceError:
        return True  # It is then reported as damaged, not as missing.


def _handler_settings(root: Folder, config_file: str, origin: str) -> dict[str, Any]:
    """What the handler of TorchServe's own Hugging Face example reads, and so the many copies of it."""
    if "setup_config.json" in root:
        return read_mapping(root["setup_config.json"], f"setup_config.json of {origin}")
    if config_file in root:
        return section(read_mapping(root[config_file], f"{config_file} of {origin}", yaml.safe_load), "handler")
    return {}
