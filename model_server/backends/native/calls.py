"""Notes calls of the kernels, with the arrays that they will read and fill.

The calls are then made together without the GIL, as often as wanted. If Python took the GIL back after each kernel, it
would wait up to 5 ms each time for any other thread that is busy. The kernels trust their arguments, so every shape is
checked here.
"""

import functools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.program import ALIGNMENT, BLOCK, PANEL
from model_server.backends.base import Floats, Ints
from model_server.backends.native.operands import (
    ACTIVATIONS,
    LANES,
    QUERIES,
    Cell,
    Matrix,
    Rounded,
    Tables,
    Texts,
    Workspace,
    cells,
)
from model_server.backends.native.team import Team

# A multiply keeps this many rows in the cache while the weights pass by. Other kernels share out a few rows at a time.
_CHUNK, _FEW_ROWS = 144, 8
_BLOCK_PANELS = BLOCK // PANEL
# Pooling takes this many panels at a time. The number is odd for the reason that `_stride` gives.
_POOLED_PANELS = 7
_NONE = {axes: np.empty((0,) * axes, np.float32) for axes in (1, 2, 3)}
_NOT_ROUNDED = Rounded(_NONE[3], _NONE[3], _NONE[2], _NONE[2], _NONE[1], _NONE[1], 0)
Pair = tuple[Floats, Floats]


class Value(NamedTuple):
    """Activations, as floats, as integers or both. The arrays may have room for more rows than a run uses."""

    rows: Ints
    """It holds one number, which may change between runs."""
    width: int
    floats: Floats = _NONE[2]
    rounded: Rounded = _NOT_ROUNDED


class Rounding(NamedTuple):
    largest: int
    smoothing: Pair | None = None
    """A shift and a gain for each column. With these, the codes have 8 bits."""


class Calls:
    """Each method that is named for a kernel returns arrays that `run` will fill."""

    def __init__(self, team: Team, capacity: int) -> None:
        """`capacity` is the most rows that a value has."""
        self._team, self._capacity = team, capacity
        self._noted: list[list[int]] = []
        self._referred: list[object] = []
        self._released: defaultdict[int, list[NDArray[Any]]] = defaultdict(list)
        self._memory: dict[int, NDArray[Any]] = {}
        self._workspaces: dict[tuple[int, int, bool], Workspace] = {}

    def run(self) -> None:
        self._team.run(self._table, self._referred)

    def release(self, value: Value) -> None:
        """No later call will read it, so a later call may write over it."""
        self._release(value.floats, value.rounded.codes, value.rounded.scales, value.rounded.starts)

    def embed(
        self, rows: Ints, width: int, token_ids: Ints, words: Matrix, positions: Ints, table: Floats | None
    ) -> Value:
        _expect_matrix(words, len(words.words) * PANEL, width, 2)
        if table is None:
            table = _NONE[2]
        else:
            _expect(table, (len(table), width))
        out, codes = self._value(rows, width), words.words.view(np.int16)
        self._note("embed", rows, out.floats, token_ids, codes, words.scales, positions, table)
        return out

    def quantize(self, x: Value, rounding: Rounding) -> Value:
        out = Value(x.rows, x.width, rounded=self._rounded(x.width, rounding))
        self._note("quantize", x.rows, out.rounded, self._floats(x))
        return out

    def pair_weights(self, weights: Matrix) -> Matrix:
        """The same weights, to be multiplied by Winograd's inner product."""
        _expect_matrix(weights, len(weights.words) * PANEL, 2 * weights.words.shape[1], 2)
        paired = weights._replace(starts=zeros(weights.scales.shape, np.int32))
        self._note("pair_weights", np.array([len(weights.words)]), paired)
        return paired

    def linear(
        self,
        x: Value,
        weights: Matrix,
        bias: Floats,
        outputs: int,
        activation: str | None = None,
        rounding: Rounding | None = None,
        into: Floats | None = None,
    ) -> Value:
        """`bias` is padded to whole panels, as the weights are. With a `rounding`, the result has no floats."""
        panels, threads = self._expect_layer(x, weights, bias, outputs), self._team.threads
        if rounding:
            out, group = Value(x.rows, outputs, rounded=self._rounded(outputs, rounding)), _BLOCK_PANELS
            target = self._array((threads * _CHUNK, BLOCK + PANEL))
        else:
            # Several groups of panels for each thread even out their loads.
            target = self._array((self._capacity, _stride(outputs))) if into is None else into
            out, group = Value(x.rows, outputs, target[:, :outputs]), min(_BLOCK_PANELS, _parts(panels, 4 * threads))
        wide = self._array((threads, BLOCK // 2, PANEL), np.int32)
        arguments = target, out.rounded, x.rounded, weights, bias, outputs, ACTIVATIONS.index(activation), group, wide
        self._note("linear", x.rows, *arguments, chunk=_CHUNK, groups=_parts(panels, group))
        self._release(wide)
        if rounding:
            self._release(target)
        return out

    def pool(self, x: Value, weights: Matrix, bias: Floats, outputs: int, boundaries: Ints) -> Floats:
        """For each text, the greatest of what `linear` would give for its rows."""
        panels, threads = self._expect_layer(x, weights, bias, outputs), self._team.threads
        if boundaries[0] or boundaries[-1] > self._capacity:
            raise ValueError("the texts are not within the rows")
        maxima = np.full((len(boundaries) - 1, len(bias)), -np.inf, np.float32)
        work = self._array((threads * _CHUNK, _POOLED_PANELS * PANEL))
        wide = self._array((threads, BLOCK // 2, PANEL), np.int32)
        arguments = maxima, work, x.rounded, weights, bias, boundaries, wide
        self._note("pool", np.array([1]), *arguments, groups=_parts(panels, _POOLED_PANELS))
        return maxima[:, :outputs]

    def norm(
        self, x: Value, residual: Value | None, weights: Pair, epsilon: float, rounding: Rounding | None = None
    ) -> Value:
        out = self._value(x.rows, x.width)._replace(rounded=self._rounded(x.width, rounding))
        for each in weights:
            _expect(each, (x.width,))
        added = self._floats(residual, x) if residual else _NONE[2]
        self._note("norm", x.rows, out.floats, out.rounded, self._floats(x), added, *weights, float(epsilon))
        return out

    def combine(self, x: Value, y: Value, *, multiplies: bool) -> Value:
        """Their sum or their product, element by element."""
        out = self._value(x.rows, x.width)
        self._note("combine", x.rows, out.floats, self._floats(x), self._floats(y, x), multiplies)
        return out

    def gather(self, x: Value, rows: Ints, sources: Ints) -> Value:
        out = self._value(rows, x.width * sources.shape[1])
        self._note("gather", rows, out.floats, self._floats(x), sources)
        return out

    def attention(
        self,
        inputs: tuple[Value, Value, Value],
        count: Ints,
        texts: Texts,
        longest: int,
        heads: int,
        window: int | None = None,
        rotary: Pair | None = None,
        relative: Pair | None = None,
    ) -> Value:
        """`inputs` are the queries, keys and values of `count` texts, none of which has over `longest` tokens."""
        (query, key, value), size = inputs, inputs[0].width // heads
        _expect(key.floats, (self._capacity, heads * size))
        _expect(query.floats, key.floats.shape)
        for table in rotary or ():
            _expect(table, (max(longest, len(table)), size // 2))
        for table in relative or ():
            _expect(table, (heads, size, max(2 * longest - 1 + ALIGNMENT, relative[0].shape[-1] if relative else 0)))
        if window is not None and window < 0:
            raise ValueError(f"a window cannot be {window}")
        out, tables = (
            self._value(query.rows, query.width),
            Tables(*(rotary or [_NONE[2]] * 2), *(relative or [_NONE[3]] * 2)),
        )
        arrays = out.floats, query.floats, key.floats, self._floats(value, key), texts
        work = self._workspace(size, min(longest, self._capacity), bool(relative))
        reach = longest if window is None else min(window, longest)
        self._note("attention", count, *arrays, size, reach, tables, work, chunk=1, groups=heads)
        return out

    def summarize(self, logits: Value, excluded: NDArray[np.bool_], count: int) -> tuple[Floats, Ints]:
        """What to take from each row to get its log-probabilities, and its best columns that are not excluded."""
        _expect(excluded, (logits.width,), np.bool_)
        count = min(count, len(excluded) - int(np.count_nonzero(excluded)))
        log_totals, best = np.empty(self._capacity, np.float32), np.empty((self._capacity, count), np.int64)
        self._note("summarize", logits.rows, log_totals, best, self._floats(logits), excluded, chunk=1)
        return log_totals, best

    @functools.cached_property
    def _table(self) -> Ints:
        width = max(map(len, self._noted), default=0)
        return np.array([call + [0] * (width - len(call)) for call in self._noted], np.int64, ndmin=2)

    def _note(self, kernel: str, rows: Ints, *arguments: object, chunk: int = _FEW_ROWS, groups: int = 1) -> None:
        call = [0] * Cell.ARGUMENTS + [*cells(arguments)]
        call[Cell.KERNEL], call[Cell.ROWS] = self._team.library.addresses[kernel], rows.ctypes.data
        call[Cell.CHUNK], call[Cell.GROUPS] = chunk, groups
        self._noted.append(call)
        self._referred.append((rows, arguments))

    def _expect_layer(self, x: Value, weights: Matrix, bias: Floats, outputs: int) -> int:
        """Returns its number of panels."""
        _expect(x.rounded.scales, (_parts(x.width, BLOCK), self._capacity))
        _expect_matrix(weights, outputs, x.width, 4 if len(x.rounded.gain) else 2)
        _expect(bias, (len(weights.words) * PANEL,))
        return len(weights.words)

    def _floats(self, x: Value, like: Value | None = None) -> Floats:
        _expect(x.floats, (self._capacity, (like or x).width))
        return x.floats

    def _value(self, rows: Ints, width: int) -> Value:
        return Value(rows, width, self._array((self._capacity, _stride(width)))[:, :width])

    def _rounded(self, width: int, rounding: Rounding | None) -> Rounded:
        if not rounding:
            return _NOT_ROUNDED
        for each in rounding.smoothing or ():
            _expect(each, (width,))
        shape, (shift, gain) = (_parts(width, BLOCK), self._capacity), rounding.smoothing or (_NONE[1], _NONE[1])
        codes, starts = self._array((*shape, BLOCK), np.int16), self._array(shape, np.int32)
        return Rounded(codes, codes.view(np.int8), self._array(shape), starts, shift, gain, rounding.largest)

    def _workspace(self, size: int, tokens: int, is_relative: bool) -> Workspace:
        """It is never used for anything else, because other data could read as slow denormal numbers."""
        if (key := (size, tokens, is_relative)) not in self._workspaces:
            tokens, wide, distances = _stride(tokens + LANES), _stride(size), _stride(2 * tokens) * is_relative
            shapes = (size, tokens), (tokens, wide), (QUERIES, wide), (QUERIES, tokens), (LANES,), (QUERIES, distances)
            arrays = (zeros((self._team.threads, *each), np.float32) for each in (*shapes, (tokens, distances)))
            self._workspaces[key] = Workspace(*arrays)
        return self._workspaces[key]

    def _release(self, *arrays: NDArray[Any]) -> None:
        for array in arrays:
            if (memory := self._memory.pop(array.ctypes.data, None)) is not None:
                self._released[len(memory)].append(memory)

    def _array(self, shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self._released[size].pop() if self._released[size] else zeros((size,), np.uint8)
        self._memory[memory.ctypes.data] = memory
        return np.ndarray(shape, dtype, memory)


def as_matrix(codes: NDArray[Any], scales: Floats) -> Matrix:
    return Matrix(codes.view(np.int32).squeeze(3), scales, _NONE[3])


def zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """An array that starts on a line of the cache, so that no vector straddles two."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


def _parts(total: int, size: int) -> int:
    return -(-total // size)


def _stride(width: int) -> int:
    """An odd number of panels keeps the rows from falling on the same lines of the cache."""
    return (_parts(width, PANEL) | 1) * PANEL


def _expect(array: NDArray[Any], shape: tuple[int, ...], dtype: type[np.generic] = np.float32) -> None:
    if array.shape != shape or array.dtype != dtype or min(shape) < 1:
        raise ValueError(f"it needs {np.dtype(dtype)}{list(shape)}, and has {array.dtype}{list(array.shape)}")


def _expect_matrix(weights: Matrix, outputs: int, inputs: int, in_word: int) -> None:
    _expect(weights.words, (_parts(outputs, PANEL), _parts(inputs, in_word), PANEL), np.int32)
    _expect(weights.scales, (_parts(outputs, PANEL), _parts(inputs, BLOCK), PANEL))
