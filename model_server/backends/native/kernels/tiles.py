"""The inner loops of matrix products. A tile is a piece of the result whose sums all stay in registers.

Winograd's inner product trades a multiplication for two additions: x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁. The
last two terms depend on one side alone, so they are summed beforehand, and the tile's sums start from them. In
integers that is exact, provided that x + w fits in 16 bits. Each word in the first half of a block is paired with the
word at the same place in the second half.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from anaume.bundle.program import BLOCK, PANEL
from model_server.backends.native.kernels import TARGET
from model_server.backends.native.kernels.primitives import F32, I32, I64, Site, prefetch, primitive
from model_server.backends.native.operands import QUERIES

TILE_ROWS, WINOGRAD_ROWS, TILE_COLUMNS = TARGET.tile_rows, len(TARGET.winograd_rows), 2 * TARGET.lanes
BLOCK_WORDS, HALF_WORDS = BLOCK // 2, BLOCK // 4
REGISTER_LANES, MULTIPLIES_BYTES = TARGET.lanes, TARGET.has_vnni
_WORDS, _FLOATS = ir.VectorType(I32, TARGET.lanes), ir.VectorType(F32, TARGET.lanes)
_CODES, _BYTES = ir.VectorType(ir.IntType(16), 2 * TARGET.lanes), ir.VectorType(ir.IntType(8), 4 * TARGET.lanes)


class Method(IntEnum):
    PAIRS = 0
    WINOGRAD = 1
    BYTES = 2
    """8-bit weights, which are widened to pairs first unless MULTIPLIES_BYTES."""


class Tile(NamedTuple):
    """One block of some rows, times that block of TILE_COLUMNS outputs. Most fields are addresses."""

    out: int
    out_stride: int
    added: int
    """The result is added to these values: the bias, or what the earlier blocks gave."""
    added_stride: int
    codes: int
    scales: int
    starts: int
    weights: int
    weight_scales: int
    weight_starts: int
    words: int
    ahead: int
    """Meanwhile the tile fetches weights that are needed later, from here on and `ahead_stride` bytes for each word."""
    ahead_stride: int


class _Emitter:
    def __init__(self, site: Site) -> None:
        self.site, self.builder = site, site.builder

    def offset(self, address: Any, count: Any, stride: Any) -> Any:
        count, stride = (I64(each) if isinstance(each, int) else each for each in (count, stride))
        pointer = self.builder.gep(self.site.pointer(address, ir.IntType(8)), [self.builder.mul(count, stride)])
        return self.builder.ptrtoint(pointer, I64)

    def load(self, kind: Any, address: Any, index: int = 0) -> Any:
        """The register that starts at this `index`, in 32-bit numbers."""
        return self.builder.load(self.site.pointer(self.offset(address, index, 4), kind), align=4)

    def spread(self, kind: Any, address: Any, index: int = 0) -> Any:
        return self.site.splat(self.load(kind.element, address, index), kind.count)

    def fma(self, *floats: Any) -> Any:
        return self.site.call(f"llvm.fmuladd.v{TARGET.lanes}f32", _FLOATS, *floats)

    def add_codes(self, a: Any, b: Any) -> Any:
        return self.builder.bitcast(self.builder.add(*(self.builder.bitcast(each, _CODES) for each in (a, b))), _WORDS)

    def add_products(self, sums: Any, x: Any, weights: Any, in_bytes: bool = False) -> None:
        """Multiplies the codes in each word, and adds the products to that word's sum."""
        builder, before = self.builder, self.builder.load(sums)
        codes = [builder.bitcast(each, _BYTES if in_bytes else _CODES) for each in (weights, x)]
        if TARGET.has_vnni:
            name = f"llvm.x86.avx512.vpdp{'busd' if in_bytes else 'wssd'}.{32 * TARGET.lanes}"
            after = self.site.call(name, _WORDS, before, *codes)
        elif "avx2" in TARGET.features:
            after = builder.add(before, self.site.call("llvm.x86.avx2.pmadd.wd", _WORDS, *codes))
        else:
            products = builder.mul(*(builder.sext(each, ir.VectorType(I32, _CODES.count)) for each in codes))
            places = (_WORDS([*range(first, _CODES.count, 2)]) for first in (0, 1))
            after = builder.add(before, builder.add(*(builder.shuffle_vector(products, products, at) for at in places)))
        builder.store(after, sums)

    def multiply(self, tile: Tile, method: Method, rows: int) -> None:
        builder, columns = self.builder, (0, TARGET.lanes)
        is_paired = [method == Method.WINOGRAD and TARGET.winograd_rows[row] for row in range(rows)]
        sums = {(row, column): cgutils.alloca_once(builder, _WORDS) for row in range(rows) for column in columns}
        for (row, column), each in sums.items():
            start = self.spread(_WORDS, tile.starts, row) if is_paired[row] or method == Method.BYTES else _WORDS(None)
            if is_paired[row]:
                start = builder.add(start, self.load(_WORDS, tile.weight_starts, column))
            builder.store(start, each)

        halves = (0, HALF_WORDS) if method == Method.WINOGRAD else (0,)
        with cgutils.for_range(builder, I64(HALF_WORDS) if method == Method.WINOGRAD else tile.words) as loop:
            codes, weights = self.offset(tile.codes, loop.index, 4), self.offset(tile.weights, loop.index, 4 * PANEL)
            w = {column: [self.load(_WORDS, weights, half * PANEL + column) for half in halves] for column in columns}
            for half in halves:
                prefetch(self.site, self.offset(tile.ahead, builder.add(loop.index, I64(half)), tile.ahead_stride))
            for row in range(rows):
                x = [self.spread(_WORDS, codes, row * BLOCK_WORDS + half) for half in halves]
                for column in columns:
                    pairs = [*zip(x, w[column], strict=True)]
                    if is_paired[row]:
                        pairs = [(self.add_codes(x[0], w[column][1]), self.add_codes(x[1], w[column][0]))]
                    for pair in pairs:
                        self.add_products(sums[row, column], *pair, method == Method.BYTES and MULTIPLIES_BYTES)

        weight_scales = {column: self.load(_FLOATS, tile.weight_scales, column) for column in columns}
        for (row, column), each in sums.items():
            scales = builder.fmul(weight_scales[column], self.spread(_FLOATS, tile.scales, row))
            added = self.load(_FLOATS, self.offset(tile.added, row, tile.added_stride), column)
            out = self.site.pointer(self.offset(self.offset(tile.out, row, tile.out_stride), column, 4), _FLOATS)
            builder.store(self.fma(builder.sitofp(builder.load(each), _FLOATS), scales, added), out, align=4)


@primitive(types.void)
def multiply_tile(site: Site, tile: Any, method: Any, rows: Any) -> None:
    """Sums stay in registers only if their number is fixed, so there is a loop for each method and number of rows."""
    builder, fields = site.builder, Tile(*cgutils.unpack_tuple(site.builder, tile))
    end = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(rows, I64(len(Method))), method), end)
    for each in Method:
        for count in range(1, 1 + (WINOGRAD_ROWS if each == Method.WINOGRAD else TILE_ROWS)):
            switch.add_case(I64(count * len(Method) + each), case := builder.append_basic_block())
            builder.position_at_end(case)
            _Emitter(site).multiply(fields, each, count)
            builder.branch(end)
    builder.position_at_end(end)


@primitive(types.void)
def multiply_floats(site: Site, addresses: Any, strides: Any, depth: Any) -> None:
    """out[QUERIES, REGISTER_LANES] = a[QUERIES, depth] times b[depth, REGISTER_LANES], given in that order."""
    builder, emitter = site.builder, _Emitter(site)
    out, a, b = zip(*(cgutils.unpack_tuple(builder, each) for each in (addresses, strides)), strict=True)
    sums = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(QUERIES)]
    with cgutils.for_range(builder, depth) as loop:
        right = emitter.load(_FLOATS, emitter.offset(b[0], loop.index, b[1]))
        for row, each in enumerate(sums):
            left = emitter.spread(_FLOATS, emitter.offset(emitter.offset(a[0], loop.index, 4), row, a[1]))
            builder.store(emitter.fma(left, right, builder.load(each)), each)
    for row, each in enumerate(sums):
        builder.store(builder.load(each), site.pointer(emitter.offset(out[0], row, out[1]), _FLOATS), align=4)
