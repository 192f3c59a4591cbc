"""Operations on each row by itself: embeddings, layer normalization, copies, and the end of the vocabulary head."""

import math

from anaume.bundle.program import BLOCK, PANEL
from model_server.backends.native.kernels.functions import exponential
from model_server.backends.native.kernels.primitives import fma, full, highest, load, store, total, where
from model_server.backends.native.kernels.rounding import round_rows
from model_server.backends.native.operands import (
    LANES,
    Codes3,
    Flags1,
    Floats1,
    Floats2,
    Floats3,
    Indexes1,
    Indexes2,
    Part,
    Rounded,
)

# The head reads logits in runs of this many, few enough that float32 can sum them.
_RUN = 256


def embed(
    part: Part, out: Floats2, token_ids: Indexes1, codes: Codes3, scales: Floats3, positions: Indexes1, table: Floats2
) -> None:
    """`codes` is [panels, words, 2 * PANEL]."""
    for row in range(part.first, part.end):
        panel, column = divmod(token_ids[row], PANEL)
        for at in range(out.shape[1]):
            word = codes[panel, at // 2, 2 * column + at % 2] * scales[panel, at // BLOCK, column]
            out[row, at] = word + table[positions[row], at] if len(table) else word


def norm(
    part: Part,
    out: Floats2,
    rounded: Rounded,
    x: Floats2,
    residual: Floats2,
    scale: Floats1,
    shift: Floats1,
    epsilon: float,
) -> None:
    width = x.shape[1]
    for row in range(part.first, part.end):
        sums, squares = full(0.0), full(0.0)
        for at in range(0, width, LANES):
            each = load(x, (row, at), width - at)
            if len(residual):
                each = each + load(residual, (row, at), width - at)
            store(out, (row, at), each, width - at)
            sums = sums + each
        mean = total(sums) / width
        for at in range(0, width, LANES):
            each = load(out, (row, at), width - at, mean) - mean
            squares = fma(each, each, squares)
        factor = 1 / math.sqrt(total(squares) / width + epsilon)
        for at in range(0, width, LANES):
            left = width - at
            each = (load(out, (row, at), left) - mean) * factor
            store(out, (row, at), fma(each, load(scale, (at,), left), load(shift, (at,), left)), left)
    if len(rounded.scales):
        round_rows(rounded, 0, part, out, part.first, width)


def combine(part: Part, out: Floats2, x: Floats2, y: Floats2, multiplies: int) -> None:
    for row in range(part.first, part.end):
        for at in range(0, x.shape[1], LANES):
            left = x.shape[1] - at
            a, b = load(x, (row, at), left), load(y, (row, at), left)
            store(out, (row, at), a * b if multiplies else a + b, left)


def gather(part: Part, out: Floats2, x: Floats2, sources: Indexes2) -> None:
    """Each row is these rows of `x`, side by side. A source of -1 gives zeros."""
    width = x.shape[1]
    for row in range(part.first, part.end):
        for tap in range(sources.shape[1]):
            for at in range(0, width, LANES):
                each = load(x, (sources[row, tap], at), width - at) if sources[row, tap] >= 0 else full(0.0)
                store(out, (row, tap * width + at), each, width - at)


def summarize(part: Part, log_totals: Floats1, best: Indexes2, logits: Floats2, excluded: Flags1) -> None:
    """The logarithm of each row's softmax total, and its best columns that are not excluded, of which there must be
    enough. The best comes first, and a tie goes to the lower column."""
    width, count = logits.shape[1], best.shape[1]
    for row in range(part.first, part.end):
        top, whole, found = -math.inf, 0.0, 0
        for first in range(0, width, _RUN):
            end, tops, sums = min(width, first + _RUN), full(-math.inf), full(0.0)
            for at in range(first, end, LANES):
                each = load(logits, (row, at), end - at, -math.inf)
                tops = where(each > tops, each, tops)
            run_top = highest(tops)
            if run_top > top:
                whole, top = whole * math.exp(top - run_top), run_top
            for at in range(first, end, LANES):
                sums = sums + exponential(load(logits, (row, at), end - at, -math.inf) - top)
            whole += total(sums)
            if found == count and not (found and run_top > logits[row, best[row, found - 1]]):
                continue  # Nearly every run has nothing to add to the best.
            for at in range(first, end):
                if not excluded[at] and (found < count or logits[row, at] > logits[row, best[row, found - 1]]):
                    found = min(found + 1, count)
                    place = found - 1
                    while place and logits[row, at] > logits[row, best[row, place - 1]]:
                        best[row, place] = best[row, place - 1]
                        place -= 1
                    best[row, place] = at
        log_totals[row] = top + math.log(whole)
