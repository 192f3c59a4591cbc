"""Calls the compiled kernels with NumPy arrays.

The calls are noted first, and then made together without the GIL. If Python took the GIL back after each kernel, it
would wait up to 5 ms each time for any other thread that is busy.
"""

import ctypes
import functools
import math
import struct
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.program import ALIGNMENT, BLOCK
from model_server.backends.base import Floats, Ints
from model_server.backends.native.library import Pool

# In the order of their numbers in the kernels.
ACTIVATIONS = (None, "gelu", "gelu_tanh", "relu", "silu", "tanh")
# Each kernel's arguments, as `struct` names them: a pointer, an int64 or a double.
_ARGUMENTS = {
    "quantize": "6P 2q",
    "linear": "7P 4q",
    "norm": "5P 2q d",
    "combine": "3P 2q",
    "attention": "11P 6q",
    "summarize": "4P 3q",
}
# The bytes of a `Call` in pool.c.
_CALL_SIZE = 160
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


class Calls:
    """Each method that is named for a kernel returns arrays that `run` will fill. Every array must be contiguous."""

    def __init__(self, own: Pool, shared: Pool | None = None) -> None:
        """Nothing else may use `own`. `shared` takes its place whenever no other `Calls` that has it is running."""
        self._own, self._shared = own, shared
        self._noted: list[bytes] = []
        self._kept_alive: list[object] = []
        self._released: defaultdict[int, list[NDArray[Any]]] = defaultdict(list)

    def run(self) -> None:
        shared = self._shared and self._shared.address
        failed = self._own.library.make_calls(self._own.address, shared, b"".join(self._noted), len(self._noted))
        self._noted.clear()
        self._kept_alive.clear()
        if failed:
            raise MemoryError

    def release(self, value: Floats | Rounded) -> None:
        """No later call will read it, so a later call may write over it."""
        for array in value if isinstance(value, Rounded) else [value]:
            if array is not None:
                self._released[array.nbytes].append(array)

    def quantize(self, x: Floats, smoothing: tuple[Floats, Floats] | None = None) -> Rounded:
        """To 16 bits. With `smoothing`, which is a shift and a gain for each column, it is to 8 bits."""
        rows, width = x.shape
        shape = -(-width // BLOCK), rows
        starts = self._output(shape, np.int32) if smoothing else None
        rounded = Rounded(self._output((*shape, BLOCK), np.int16), self._output(shape), starts)
        self._note("quantize", (*rounded, x, *(smoothing or (None, None))), rows, width)
        return rounded

    def linear(self, x: Rounded, weights: Matrix, bias: Floats, outputs: int, activation: str | None = None) -> Floats:
        """`bias` is padded to whole panels, as the weights are."""
        rows, words = x.scales.shape[1], weights.codes.shape[1]
        out = self._output((rows, outputs))
        self._note("linear", (out, *x, *weights, bias), rows, words, outputs, ACTIVATIONS.index(activation))
        return out

    def norm(self, x: Floats, residual: Floats | None, scale: Floats, shift: Floats, epsilon: float) -> Floats:
        out = self._output(x.shape)
        self._note("norm", (out, x, residual, scale, shift), *x.shape, epsilon)
        return out

    def combine(self, x: Floats, y: Floats, *, multiplies: bool) -> Floats:
        """Their sum or their product, element by element."""
        out = self._output(x.shape)
        self._note("combine", (out, x, y), x.size, multiplies)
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
        out, columns = self._output(inputs[0].shape), relative[0].shape[2] if relative else 0
        arrays = out, *inputs, queries.starts, boundaries, queries.positions
        tables = *(rotary or (None, None)), *(relative or (None, None))
        sizes = len(boundaries) - 1, heads, out.shape[1] // heads, -1 if window is None else window
        self._note("attention", (*arrays, *tables), *sizes, (columns - ALIGNMENT) // 2, columns)
        return out

    def summarize(self, logits: Floats, excluded: NDArray[np.bool_], count: int) -> tuple[Floats, Ints]:
        """What to take from each row to get its log-probabilities, and its best columns that are not excluded."""
        count = min(count, len(excluded) - int(np.count_nonzero(excluded)))
        log_totals, best = np.empty(len(logits), np.float32), np.empty((len(logits), count), np.int64)
        self._note("summarize", (log_totals, best, logits, excluded), *logits.shape, count)
        return log_totals, best

    def _output(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> NDArray[Any]:
        released = self._released.get(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.ndarray(shape, dtype, released.pop()) if released else empty(shape, dtype)

    def _note(self, kernel: str, arrays: tuple[NDArray[Any] | None, ...], *numbers: float) -> None:
        addresses = [0 if each is None else _address(each) for each in arrays]
        self._noted.append(_packer(self._own.library, kernel)(*addresses, *numbers).ljust(_CALL_SIZE, b"\0"))
        self._kept_alive.append(arrays)


@functools.cache
def _packer(library: ctypes.CDLL, kernel: str) -> Callable[..., bytes]:
    address = ctypes.cast(library[kernel], ctypes.c_void_p).value
    return functools.partial(struct.Struct(f"P {_ARGUMENTS[kernel]}").pack, address)


def _address(array: NDArray[Any]) -> int:
    return ctypes.addressof(_Address.from_buffer(array))


def empty(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """An array that starts on a line of the cache, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -_address(memory) % ALIGNMENT)
