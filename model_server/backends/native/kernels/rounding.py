"""Rounds each token's values to integers, a block at a time.

For 16 bits, a block is scaled to a Euclidean length of at most LENGTH, as a block of weights is. By the Cauchy-Schwarz
inequality, no sum of products of two blocks can then pass 2^31.
"""

import math

from anaume.bundle.program import BLOCK, LENGTH
from model_server.backends.native.kernels.functions import ROUNDER, ROUNDER_BITS, magnitude
from model_server.backends.native.kernels.primitives import (
    Vector,
    compiled,
    full,
    highest,
    inlined,
    load,
    same_bits,
    store,
    total,
    where,
)
from model_server.backends.native.kernels.tiles import MULTIPLIES_BYTES
from model_server.backends.native.operands import LANES, Floats2, Part, Rounded

_HALF = BLOCK // 2
# A block with nothing larger than this counts as zeros.
_SMALLEST = 1e-30


@inlined
def _nearest(x: Vector) -> Vector:
    return same_bits(x + ROUNDER) - ROUNDER_BITS


@inlined
def _smoothed(out: Rounded, block: int, x: Floats2, row: int, column: int, at: int, size: int) -> Vector:
    place, left = (block * BLOCK + at,), size - at
    return (load(x, (row, column + at), left) - load(out.shift, place, left)) * load(out.gain, place, left)


@inlined
def _to_8_bits(out: Rounded, block: int, out_row: int, x: Floats2, row: int, column: int, size: int) -> None:
    top, zeros, sums = full(_SMALLEST), full(0.0), full(0)
    for at in range(0, size, LANES):
        each = magnitude(_smoothed(out, block, x, row, column, at, size))
        top, zeros = where(each > top, each, top), zeros + each * 0
    factor = 127 / highest(top)
    for at in range(0, size, LANES):
        codes = _nearest(_smoothed(out, block, x, row, column, at, size) * factor)
        sums = sums + codes
        if MULTIPLIES_BYTES:
            store(out.bytes, (block, out_row, at), codes)
        else:
            store(out.codes, (block, out_row, at), codes)
    # The weights are stored with 128 added, and this start takes that off again. A value that is not finite spoils
    # the zeros, and so the scale.
    out.starts[block, out_row], out.scales[block, out_row] = -128 * total(sums), 1 / factor + total(zeros)


@inlined
def _to_16_bits(out: Rounded, block: int, out_row: int, x: Floats2, row: int, column: int, size: int) -> None:
    top, squares = full(_SMALLEST), full(0.0)
    for at in range(0, size, LANES):
        each = magnitude(load(x, (row, column + at), size - at))
        top = where(each > top, each, top)
    to_one = 1 / highest(top)  # Squares of the values themselves could overflow.
    for at in range(0, size, LANES):
        each = load(x, (row, column + at), size - at) * to_one
        squares = squares + each * each
    length = math.sqrt(total(squares))
    factor, products = min(out.largest, LENGTH / length) * to_one, full(0)
    if size >= BLOCK - 1:  # It fills every word, so it may be multiplied by Winograd's inner product.
        for at in range(0, _HALF, LANES):
            low = _nearest(load(x, (row, column + at)) * factor)
            high = _nearest(load(x, (row, column + _HALF + at), size - _HALF - at) * factor)
            store(out.codes, (block, out_row, at), low)
            store(out.codes, (block, out_row, _HALF + at), high)
            products = products + low * high
    else:
        for at in range(0, size, LANES):
            store(out.codes, (block, out_row, at), _nearest(load(x, (row, column + at), size - at) * factor))
    # The length is NaN if a value is not finite, and then so is the scale.
    out.starts[block, out_row], out.scales[block, out_row] = -total(products), 1 / factor + 0 * length


@compiled
def round_rows(out: Rounded, first_block: int, part: Part, x: Floats2, first_row: int, width: int) -> None:
    """Rounds the part's rows, which start at `first_row` in `x`. Its columns begin with `first_block`."""
    for out_row in range(part.first, part.end):
        for column in range(0, width, BLOCK):
            block, row, size = (
                first_block + column // BLOCK,
                first_row + out_row - part.first,
                min(BLOCK, width - column),
            )
            if len(out.gain):
                _to_8_bits(out, block, out_row, x, row, column, size)
            else:
                _to_16_bits(out, block, out_row, x, row, column, size)


def quantize(part: Part, out: Rounded, x: Floats2) -> None:
    round_rows(out, 0, part, x, part.first, x.shape[1])
