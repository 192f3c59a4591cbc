"""Reads the files of `torch.save` with no way to run their code, on any version of torch.

`torch.load(weights_only=True)` will not do. Before torch 2.6 a file can get past it (CVE-2025-32434), and Inf1 needs
1.13. It also refuses a training checkpoint for any object among its settings. Here, unpickling imports nothing and only
notes which calls the file asks for. Tensors are then built from the notes that describe one.
"""

import functools
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch

_DTYPES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
    "torch.storage.UntypedStorage": torch.uint8,
}
_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
# Each takes a tensor first. The last is for a device that has no storage of its own, as with XLA on Trainium or a TPU.
_WRAPPED = (
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
)
_WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
_OLD_FORMAT_MARK = 0x1950A86A20F9469CFC6C


class _Note:
    """Stands for any class or function that a file names, and for what calling it would return."""

    name: str
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> "_Note":
        note = super().__new__(cls)
        note.arguments = arguments
        return note

    def _ignore(*_: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class _OrderedDict(dict[Any, Any]):
    __setstate__ = _Note._ignore  # A state dict has attributes.


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("__builtin__", "getattr"):  # It names a class within a class, which must stay a class.
            return lambda _, inner: self.find_class("", str(inner))
        is_dict = (module, name) == ("collections", "OrderedDict")
        return _OrderedDict if is_dict else type("Note", (_Note,), {"name": f"{module}.{name}"})

    def persistent_load(self, saved: Any) -> _Storage:
        _, kind, key, _device, _size, *view = saved
        if kind.name not in _DTYPES or any(view):
            raise ValueError(f"it holds a {kind.name} of a kind that anaume does not read")
        return _Storage(key, self.dtypes.setdefault(key, _DTYPES[kind.name]))


def read_pickled(path: Path) -> dict[str, torch.Tensor]:
    """The file's state dict. If it has several dicts of tensors, each one's key goes before its tensors' names."""
    with path.open("rb") as file:
        saved, read = _open_zip(file) if file.peek(4)[:4] == b"PK\3\4" else _open_old_format(file)

        @functools.cache  # Tied weights share a storage.
        def numbers(storage: _Storage) -> torch.Tensor:
            content = bytearray(read(storage.key))
            return torch.frombuffer(content, dtype=storage.dtype) if content else torch.empty(0, dtype=storage.dtype)

        return {
            name: numbers(storage).as_strided(size, stride, offset)  # This checks the bounds.
            for name, (storage, offset, size, stride, *_) in _state_dict(saved).items()
        }


def _open_zip(file: IO[bytes]) -> tuple[object, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    # torch.save never compresses, and a compressed entry could fill the memory.
    if "data.pkl" not in entries or any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
        raise ValueError("it is a zip file that torch.save did not write")
    if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
        raise ValueError("it was saved on a big-endian machine")
    with archive.open(entries["data.pkl"]) as pickled:
        return _Unpickler(pickled).load(), lambda key: archive.read(entries[f"data/{key}"])


def _open_old_format(file: IO[bytes]) -> tuple[object, Callable[[str], bytes]]:
    """Before torch 1.6: five pickles, and then each storage as its length and its numbers."""
    if _Unpickler(file).load() != _OLD_FORMAT_MARK:
        raise ValueError("torch.save did not write it")
    _version, _machine = _Unpickler(file).load(), _Unpickler(file).load()
    saved = (unpickler := _Unpickler(file)).load()
    storages = {}
    for key in _Unpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * torch.empty(0, dtype=unpickler.dtypes[key]).element_size()
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise ValueError("it is cut short")
    return saved, storages.pop


def _state_dict(saved: object) -> dict[str, tuple[Any, ...]]:
    if not isinstance(saved, dict):
        raise _pickled_code(saved)
    if isinstance(lightnings := saved.get("state_dict"), dict):
        saved = lightnings
    groups = {"": saved} | {f"{key}.": each for key, each in saved.items() if isinstance(each, dict)}
    found: dict[str, tuple[Any, ...]] = {}
    for prefix, group in groups.items():
        tensors = {name: tensor for name, each in group.items() if isinstance(name, str) and (tensor := _tensor(each))}
        # An object beside a state dict is a setting. One inside it may be a weight that only its own code can rebuild.
        others = [each for name, each in group.items() if isinstance(each, _Note) and name not in tensors]
        if others and any("." in name for name in tensors):
            raise _pickled_code(others[0])
        found |= {prefix + name: tensor for name, tensor in tensors.items()}
    return found


def _tensor(saved: object) -> tuple[Any, ...] | None:
    """The storage, offset, size and stride, if this stands for a tensor."""
    if not isinstance(saved, _Note):
        return None
    if saved.name in _WRAPPED:
        return _tensor(saved.arguments[0])
    if saved.name == _WITH_ATTRIBUTES:
        rebuild, _, arguments, _ = saved.arguments
        return _tensor(rebuild(*arguments))
    return saved.arguments if saved.name in _TENSORS else None


def _pickled_code(found: object) -> ValueError:
    return ValueError(
        f"in place of tensors it holds pickled code ({found.name if isinstance(found, _Note) else 'no state dict'}), "
        "which anaume never runs. Save the model's state_dict(), or use save_pretrained"
    )
