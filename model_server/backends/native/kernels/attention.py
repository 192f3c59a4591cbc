"""Attention in fp32, for each text by itself. `Attention` in tracing/architectures/base.py describes the options."""

import math

from anaume.bundle.program import ALIGNMENT
from model_server.backends.native.kernels.functions import exponential
from model_server.backends.native.kernels.primitives import (
    address,
    compiled,
    full,
    highest,
    inlined,
    load,
    prefetch,
    store,
    total,
    where,
)
from model_server.backends.native.kernels.tiles import REGISTER_LANES, multiply_floats
from model_server.backends.native.operands import LANES, QUERIES, Floats2, Floats3, Part, Tables, Texts, Workspace

_Index = tuple[int, int, int]


@compiled
def _product(
    out: Floats3, out_at: _Index, a: Floats3, a_at: _Index, b: Floats3, b_at: _Index, depth: int, columns: int
) -> None:
    """For QUERIES rows, from these corners of the arrays. It reads and writes whole registers of columns."""
    whole = -(-columns // REGISTER_LANES) * REGISTER_LANES
    target, right = address(out, out_at, (QUERIES, whole)), address(b, b_at, (depth, whole))
    left, strides = address(a, a_at, (QUERIES, depth)), (out.strides[1], a.strides[1], b.strides[1])
    for column in range(0, whole, REGISTER_LANES):
        multiply_floats((target + 4 * column, left, right + 4 * column), strides, depth)


@inlined
def _take(out: Floats3, thread: int, out_row: int, x: Floats2, row: int, column: int, size: int) -> None:
    """Copies one head of one token."""
    for at in range(0, size, LANES):
        # A later token's head is too far away for the CPU to fetch it unasked.
        prefetch(address(x, (row, column + at), (1,)) + QUERIES * x.strides[0])
        store(out, (thread, out_row, at), load(x, (row, column + at), size - at))


@inlined
def _turn(x: Floats3, thread: int, row: int, tables: Tables, position: int) -> None:
    """For rotary positions."""
    half = tables.cos.shape[1]
    for at in range(0, half, LANES):
        left = half - at
        cos, sin = load(tables.cos, (position, at), left), load(tables.sin, (position, at), left)
        a, b = load(x, (thread, row, at), left), load(x, (thread, row, half + at), left)
        store(x, (thread, row, at), a * cos - b * sin, left)
        store(x, (thread, row, half + at), b * cos + a * sin, left)


@inlined
def _to_shares(scores: Floats3, thread: int, row: int, first: int, end: int, scale: float) -> float:
    """Returns the sum of the shares, by which the caller must divide."""
    tops, sums = full(-math.inf), full(0.0)
    for at in range(first, end, LANES):
        each = load(scores, (thread, row, at), end - at, -math.inf)
        tops = where(each > tops, each, tops)
    top = highest(tops)
    for at in range(first, end, LANES):
        shares = exponential((load(scores, (thread, row, at), end - at, -math.inf) - top) * scale)
        store(scores, (thread, row, at), shares)
        sums = sums + shares
    result: float = total(sums)
    return result


def attention(
    part: Part,
    out: Floats2,
    query: Floats2,
    key: Floats2,
    value: Floats2,
    texts: Texts,
    size: int,
    window: int,
    tables: Tables,
    work: Workspace,
) -> None:
    """A part is one text, and its group is one head of this `size`."""
    head, thread, column, scale = part.group, part.thread, part.group * size, 1 / math.sqrt(size)
    start, end_query = texts.boundaries[part.first], texts.query_boundaries[part.end]
    length, corner = texts.boundaries[part.end] - start, (thread, 0, 0)
    # In the relative tables, where the farthest token before a token's own is.
    farthest, distances = (head, 0, (tables.keys.shape[2] - ALIGNMENT) // 2 - (length - 1)), 2 * length - 1
    for first in range(0, length, QUERIES):
        for row in range(min(QUERIES, length - first)):
            _take(work.values, thread, first + row, value, start + first + row, column, size)
            _take(work.few, thread, row, key, start + first + row, column, size)
            _turn(work.few, thread, row, tables, first + row)
        for at in range(size):
            for row in range(QUERIES):
                work.keys[thread, at, first + row] = work.few[thread, row, at]
        if len(tables.keys):
            _product(work.by_key, (thread, first, 0), work.few, corner, tables.queries, farthest, size, distances)

    for first in range(texts.query_boundaries[part.first], end_query, QUERIES):
        count = min(QUERIES, end_query - first)
        low = max(0, texts.positions[first] - window)
        high = min(length, texts.positions[first + count - 1] + window + 1)
        for row in range(count):
            _take(work.few, thread, row, query, first + row, column, size)
            _turn(work.few, thread, row, tables, texts.positions[first + row])
        _product(work.scores, (thread, 0, low), work.few, corner, work.keys, (thread, 0, low), size, high - low)
        if len(tables.keys):
            _product(work.by_query, corner, work.few, corner, tables.keys, farthest, size, distances)
        for row in range(count):
            own = texts.positions[first + row]
            seen, unseen = max(0, own - window), min(length, own + window + 1)
            if len(tables.keys):
                for token in range(seen, unseen):
                    by_query = work.by_query[thread, row, length - 1 + token - own]
                    by_key = work.by_key[thread, token, length - 1 + own - token]
                    work.scores[thread, row, token] += (by_query + by_key) / scale
            work.totals[thread, row] = _to_shares(work.scores, thread, row, seen, unseen, scale)
            for token in range(low, seen):
                work.scores[thread, row, token] = 0
            for token in range(unseen, high):
                work.scores[thread, row, token] = 0
        _product(work.few, corner, work.scores, (thread, 0, low), work.values, (thread, low, 0), high - low, size)
        for row in range(count):
            share = 1 / work.totals[thread, row]
            for at in range(0, size, LANES):
                store(out, (first + row, column + at), load(work.few, (thread, row, at)) * share, size - at)
