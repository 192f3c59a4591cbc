"""What a kernel's arguments can be, and how a call is written in a table of int64.

An array is written as its address, its shape and its strides. A tuple is written field by field. A kernel's
annotations say how to read them back, so no layout is stated twice.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
# Each names its type of element and its number of axes. The last axis must have no gaps.
Floats1: TypeAlias = Annotated[_Array, "float32", 1]
Floats2: TypeAlias = Annotated[_Array, "float32", 2]
Floats3: TypeAlias = Annotated[_Array, "float32", 3]
Indexes1: TypeAlias = Annotated[_Array, "int64", 1]
Indexes2: TypeAlias = Annotated[_Array, "int64", 2]
Indexes3: TypeAlias = Annotated[_Array, "int64", 3]
Flags1: TypeAlias = Annotated[_Array, "uint8", 1]
Bytes3: TypeAlias = Annotated[_Array, "int8", 3]
Codes3: TypeAlias = Annotated[_Array, "int16", 3]
Words2: TypeAlias = Annotated[_Array, "int32", 2]
Words3: TypeAlias = Annotated[_Array, "int32", 3]

# The kernels compute on this many numbers at once, in as many registers as that takes.
LANES = 16
# Attention takes this many queries at a time.
QUERIES = 8
KERNELS = ("embed", "quantize", "linear", "pair_weights", "norm", "combine", "gather", "attention", "summarize", "pool")
ACTIVATIONS = (None, "gelu", "gelu_tanh", "relu", "silu", "tanh")


class Cell(IntEnum):
    """The columns of a table of calls."""

    KERNEL = 0
    """Its address."""
    ROWS = 1
    """The address of the number of rows, which can change between runs."""
    CHUNK = 2
    """The most rows in a part."""
    GROUPS = 3
    """Each chunk of rows is shared out as this many parts."""
    ARGUMENTS = 4


class Part(NamedTuple):
    """The piece of a call that one thread does."""

    first: int
    end: int
    group: int
    thread: int


class Rounded(NamedTuple):
    """Activations as integers. Here and below, an array that is not needed is empty."""

    codes: Codes3
    """[blocks, rows, BLOCK]"""
    bytes: Bytes3
    """The same memory, for 8-bit codes on a CPU that multiplies bytes."""
    scales: Floats2
    """[blocks, rows]: what one unit of the codes is worth."""
    starts: Words2
    """[blocks, rows]: what a sum starts from, to cancel the terms that come from these codes alone."""
    shift: Floats1
    gain: Floats1
    """With these, it is (x - shift) * gain that is rounded, and to 8 bits."""
    largest: int
    """The largest code of 16 bits."""


class Matrix(NamedTuple):
    """Weights, as `anaume.bundle.program` describes them."""

    words: Words3
    scales: Floats3
    starts: Words3
    """Like the scales in shape. Winograd's inner product is used if they are there."""


class Texts(NamedTuple):
    boundaries: Indexes1
    """Where each text's tokens begin, and then their number."""
    query_boundaries: Indexes1
    positions: Indexes1
    """Each query's position in its text, in rising order."""


class Tables(NamedTuple):
    """The tables that `Attention` in tracing/architectures/base.py describes."""

    cos: Floats2
    sin: Floats2
    keys: Floats3
    queries: Floats3


class Workspace(NamedTuple):
    """Where attention works. Each array's first axis is the thread."""

    keys: Floats3
    """[head size, tokens]"""
    values: Floats3
    """[tokens, head size]"""
    few: Floats3
    """[QUERIES, head size]"""
    scores: Floats3
    """[QUERIES, tokens]"""
    totals: Floats2
    by_query: Floats3
    """[QUERIES, distances]"""
    by_key: Floats3
    """[tokens, distances]"""


def cells(argument: object) -> Iterator[int]:
    if isinstance(argument, np.ndarray):
        yield from (argument.ctypes.data, *argument.shape, *argument.strides[:-1])
    elif isinstance(argument, tuple):
        for field in argument:
            yield from cells(field)
    else:
        yield from struct.unpack("q", struct.pack("d" if isinstance(argument, float) else "q", argument))
