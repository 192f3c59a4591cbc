"""Calls the compiled kernels with NumPy arrays. ctypes releases the GIL during each call."""

import ctypes
import functools
import logging
import math
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.program import ALIGNMENT, BLOCK
from anaume.errors import AnaumeError
from model_server.backends.base import Floats, Ints

log = logging.getLogger(__name__)

_SOURCES = Path(__file__).with_name("kernels")
_ADVICE = (
    "Install a C compiler: GCC 9 or newer, or Clang. Then compile them with "
    "'pip install --verbose --force-reinstall --no-deps --no-cache-dir SOURCE', "
    "where SOURCE is anaume's checkout or git URL. 'make run' does that by itself."
)
# In the order of their numbers in the kernels.
INSTRUCTION_SETS = ("portable", "avx2", "avx512")
ACTIVATIONS = (None, "gelu", "gelu_tanh", "relu", "silu", "tanh")
# Each function's result, and its arguments: a pointer, an int64 or a double.
_SIGNATURES = {
    "instruction_set": "i:",
    "pool_open": "p:i",
    "pool_close": ":p",
    "quantize": ":pppppppii",
    "linear": ":ppppppppiiii",
    "norm": ":ppppppiid",
    "attention": "i:ppppppppppppiiiiii",
    "summarize": ":pppppiii",
}
_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "i": ctypes.c_int64, "d": ctypes.c_double, "": None}
# An array of no bytes can lie over any other. It is made faster than `ndarray.ctypes`, and refuses one with gaps.
_Address: Any = ctypes.c_char * 0


class Rounded(NamedTuple):
    """Activations as integers, in the layout that this instruction set multiplies."""

    codes: NDArray[np.int16]
    scales: Floats
    starts: NDArray[np.int32] | None
    """Only those that are rounded to 8 bits have these."""


class Matrix(NamedTuple):
    codes: NDArray[np.int16 | np.uint8]
    scales: Floats


class Queries(NamedTuple):
    starts: Ints
    """Where each text's begin, and then their number."""
    positions: Ints
    """Each one's position in its text, in rising order."""


@functools.cache
def open_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    # In a checkout the source can change after it was compiled, and a call with other arguments would then crash.
    sources = b"".join(each.read_bytes() for each in sorted(_SOURCES.glob("*.[ch]")))
    if ctypes.c_uint32.in_dll(library, "sources_checksum").value != zlib.crc32(sources):
        raise OSError(f"{path} was compiled from other sources")
    for name, signature in _SIGNATURES.items():
        result, arguments = signature.split(":")
        function = getattr(library, name)
        function.restype, function.argtypes = _TYPES[result], [_TYPES[each] for each in arguments]
    return library


def usable_libraries() -> dict[str, Path]:
    """Those that were compiled and that this CPU can run, by instruction set. The fastest is last."""
    paths = {name: Path(__file__).with_name(f"kernels-{name}.so") for name in INSTRUCTION_SETS}
    try:
        usable = INSTRUCTION_SETS[: open_library(paths["portable"]).instruction_set() + 1]
        found = {name: paths[name] for name in usable if paths[name].exists() and open_library(paths[name])}
    except OSError as error:
        raise AnaumeError(f"int16 and other native bundles need anaume's kernels ({error}). {_ADVICE}") from None
    if usable[-1] not in found:
        log.warning("The %s kernels, which are the fastest for this CPU, are missing. %s", usable[-1], _ADVICE)
    return found


class Kernels:
    """It has its own threads, and runs one call at a time. Every array must be contiguous."""

    def __init__(self, library: Path, threads: int) -> None:
        self._library = open_library(library)
        if not (pool := self._library.pool_open(threads)):
            raise MemoryError
        self._pool = pool

    def close(self) -> None:
        self._library.pool_close(self._pool)
        del self._pool

    def quantize(self, x: Floats, smoothing: tuple[Floats, Floats] | None = None) -> Rounded:
        """To 16 bits. With `smoothing`, which is a shift and a gain for each column, it is to 8 bits."""
        rows, width = x.shape
        shape = -(-width // BLOCK), rows
        starts = np.empty(shape, np.int32) if smoothing else None
        rounded = Rounded(empty((*shape, BLOCK), np.int16), np.empty(shape, np.float32), starts)
        self._call("quantize", (*rounded, x, *(smoothing or (None, None))), rows, width)
        return rounded

    def linear(self, x: Rounded, weights: Matrix, bias: Floats, outputs: int, activation: str | None = None) -> Floats:
        """`bias` is padded to whole panels, as the weights are."""
        rows, words = x.scales.shape[1], weights.codes.shape[1]
        out = empty((rows, outputs), np.float32)
        self._call("linear", (out, *x, *weights, bias), rows, words, outputs, ACTIVATIONS.index(activation))
        return out

    def norm(self, x: Floats, residual: Floats | None, scale: Floats, shift: Floats, epsilon: float) -> Floats:
        out = empty(x.shape, np.float32)
        self._call("norm", (out, x, residual, scale, shift), *x.shape, epsilon)
        return out

    def attention(
        self,
        inputs: tuple[Floats, Floats, Floats],
        queries: Queries,
        boundaries: Ints,
        heads: int,
        window: int | None = None,
        rotary: tuple[Floats, Floats] | None = None,
        relative: tuple[Floats, Floats] | None = None,
    ) -> Floats:
        """`inputs` are the queries, keys and values."""
        out, columns = empty(inputs[0].shape, np.float32), relative[0].shape[2] if relative else 0
        arrays = out, *inputs, queries.starts, boundaries, queries.positions
        tables = *(rotary or (None, None)), *(relative or (None, None))
        sizes = len(boundaries) - 1, heads, out.shape[1] // heads, -1 if window is None else window
        if self._call("attention", (*arrays, *tables), *sizes, (columns - ALIGNMENT) // 2, columns):
            raise MemoryError
        return out

    def summarize(self, logits: Floats, excluded: NDArray[np.bool_], count: int) -> tuple[Floats, Ints]:
        """What to take from each row to get its log-probabilities, and its best columns that are not excluded."""
        count = min(count, len(excluded) - int(np.count_nonzero(excluded)))
        log_totals, best = np.empty(len(logits), np.float32), np.empty((len(logits), count), np.int64)
        self._call("summarize", (log_totals, best, logits, excluded), *logits.shape, count)
        return log_totals, best

    def _call(self, name: str, arrays: tuple[NDArray[Any] | None, ...], *numbers: float) -> Any:
        addresses = [None if each is None else _Address.from_buffer(each) for each in arrays]
        return getattr(self._library, name)(self._pool, *addresses, *numbers)


def empty(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """An array that starts on a line of the cache, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(_Address.from_buffer(memory)) % ALIGNMENT)
