"""Reads a checkpoint's tensors. No other library opens these files, so none can unpickle them or choose among them."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import safetensors.torch
import torch

from anaume.errors import TraceError
from tracing.sources.config_files import read_mapping, section
from tracing.sources.pickled import read_pickled
from tracing.sources.source import SHARD

Tensors = dict[str, torch.Tensor]

_INDEX = ".index.json"
# What torch.compile, DataParallel, FSDP and activation checkpointing add to the names in a module that they wrap.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# Git LFS leaves a pointer of about 130 bytes for a file that it did not fetch.
_POINTER_BYTES = 256


def copies_among(files: list[Path], origin: str) -> list[Path]:
    """The files that each stand for a whole set of weights. An index stands for its shards."""
    whole = [path for path in files if path.suffix == ".ckpt" or not SHARD.search(path.name)]
    if not whole:
        raise TraceError(f"{origin} has shards of weights, but not the index.json that lists them.")
    return [path for path in whole if _is_there(path, origin)] or whole[:1]


def _is_there(path: Path, origin: str) -> bool:
    """transformers leaves the index behind when it saves one file in the place of shards."""
    return any(part.is_file() and part.stat().st_size > _POINTER_BYTES for part in parts_of(path, origin))


def parts_of(path: Path, origin: str) -> list[Path]:
    """The shards that an index lists, or else the file itself."""
    if not path.name.endswith(_INDEX):
        return [path]
    shards = section(read_mapping(path, f"{path.name} of {origin}"), "weight_map").values()
    return [path.parent / name for name in sorted({Path(str(shard)).name for shard in shards})]


def read_tensors(path: Path, origin: str) -> Tensors:
    tensors: Tensors = {}
    for part in parts_of(path, origin):
        if is_torchscript(part):
            raise torchscript_refused(part.name, origin)
        try:
            tensors |= safetensors.torch.load_file(part) if part.suffix == ".safetensors" else read_pickled(part)
        except Exception as error:  # Each format has exception types of its own.
            cause = str(error).rstrip(".") or type(error).__name__
            raise TraceError(f"Cannot read the weights in {part.name} of {origin}: {cause}.") from error
    return {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}


def prefixes_of(name: str, names: Collection[str]) -> list[str]:
    """What comes before `name` in those that end in it, such as "model." if the model was an attribute of another."""
    return [each.removesuffix(name) for each in names if each == name or each.endswith(f".{name}")]


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def same_tensors(first: Tensors, second: Tensors) -> bool:
    """One may be the other, saved in half precision."""
    return first.keys() == second.keys() and any(
        all(torch.equal(each.to(kind), second[name].to(kind)) for name, each in first.items())
        for kind in (torch.float16, torch.bfloat16)
    )


def is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
        return False


def torchscript_refused(name: str, origin: str) -> TraceError:
    return TraceError(
        f"In {origin}, {name} is TorchScript: a program, which anaume never runs. "
        "Trace the checkpoint that it was made from."
    )
