"""Matrix multiplication in integers. A word is 32 bits, which hold two 16-bit codes or four 8-bit ones."""

from anaume.bundle.program import BLOCK, PANEL
from model_server.backends.native.kernels.functions import activated
from model_server.backends.native.kernels.primitives import (
    address,
    compiled,
    full,
    inlined,
    load,
    prefetch,
    store,
    where,
)
from model_server.backends.native.kernels.rounding import round_rows
from model_server.backends.native.kernels.tiles import (
    BLOCK_WORDS,
    HALF_WORDS,
    MULTIPLIES_BYTES,
    TILE_COLUMNS,
    TILE_ROWS,
    WINOGRAD_ROWS,
    Method,
    Tile,
    multiply_tile,
)
from model_server.backends.native.operands import LANES, Floats1, Floats2, Indexes1, Matrix, Part, Rounded, Words3

_PAIRS, _WINOGRAD, _BYTES = map(int, Method)


@inlined
def _block_words(x: Rounded) -> int:
    return HALF_WORDS if len(x.gain) else BLOCK_WORDS


@inlined
def _widen(wide: Words3, thread: int, words: Words3, panel: int, first: int, count: int) -> None:
    """Without VNNI, sums of products of bytes would overflow. So each word of four weights becomes two words of two."""
    for word in range(count):
        for column in range(0, PANEL, LANES):
            four = load(words, (panel, first + word, column))
            store(wide, (thread, 2 * word, column), (four & 0xFF) | (four << 8 & 0xFF0000))
            store(wide, (thread, 2 * word + 1, column), (four >> 16 & 0xFF) | (four >> 8 & 0xFF0000))


@inlined
def _look_ahead(weights: Matrix, panel: int, block: int, block_words: int) -> int:
    """Fetches the scales and starts of the block that comes next, and returns the address of its words."""
    panel = min(panel, len(weights.words) - 1)
    for column in range(0, PANEL, LANES):
        prefetch(address(weights.scales, (panel, block, column), (1,)))
        if len(weights.starts):
            prefetch(address(weights.starts, (panel, block, column), (1,)))
    result: int = address(weights.words, (panel, block * block_words, 0), (1,))
    return result


@compiled
def _multiply(tile: Tile, method: int, rows: int) -> None:
    """A function of its own, so that the tile has all the registers."""
    multiply_tile(tile, method, rows)


@inlined
def _multiply_block(
    part: Part,
    out: Floats2,
    corner: tuple[int, int],
    x: Rounded,
    weights: Matrix,
    bias: Floats1,
    panel: int,
    block: int,
    ahead: int,
    wide: Words3,
) -> None:
    """Adds one block's share of one panel to `out`, from this corner on. It fetches the words at `ahead` meanwhile."""
    block_words = _block_words(x)
    words, rows = min(block_words, weights.words.shape[1] - block * block_words), part.end - part.first
    method = _BYTES if len(x.gain) else _WINOGRAD if len(weights.starts) and words == BLOCK_WORDS else _PAIRS
    at, ahead_bytes = address(weights.words, (panel, block * block_words, 0), (words, PANEL)), 4 * PANEL * words
    if method == _BYTES and not MULTIPLIES_BYTES:
        _widen(wide, part.thread, weights.words, panel, block * block_words, words)
        at, words = address(wide, (part.thread, 0, 0), (2 * words, PANEL)), 2 * words
    tile_rows = WINOGRAD_ROWS if method == _WINOGRAD else TILE_ROWS
    ahead_stride = -(-ahead_bytes // (words * -(-rows // tile_rows) * (PANEL // TILE_COLUMNS)))
    for row in range(0, rows, tile_rows):
        count, place = min(tile_rows, rows - row), (block, part.first + row)
        for column in range(0, PANEL, TILE_COLUMNS):
            target = address(out, (corner[0] + row, corner[1] + column), (count, TILE_COLUMNS))
            tile = Tile(
                target,
                out.strides[0],
                target if block else address(bias, (panel * PANEL + column,), (TILE_COLUMNS,)),
                out.strides[0] if block else 0,
                address(x.codes, (block, part.first + row, 0), (count, BLOCK)),
                address(x.scales, place, (count,)),
                address(x.starts, place, (count,)),
                at + 4 * column,
                address(weights.scales, (panel, block, column), (TILE_COLUMNS,)),
                address(weights.starts, (panel, block, column), (TILE_COLUMNS,)) if method == _WINOGRAD else 0,
                words,
                ahead,
                ahead_stride,
            )
            _multiply(tile, method, count)
            ahead += words * ahead_stride


@inlined
def _multiply_group(
    part: Part,
    out: Floats2,
    start: tuple[int, int],
    x: Rounded,
    weights: Matrix,
    bias: Floats1,
    first_panel: int,
    panels: int,
    wide: Words3,
) -> None:
    blocks = len(x.scales)
    for turn in range(blocks * panels):
        (block, index), (next_block, next_index) = divmod(turn, panels), divmod(turn + 1, panels)
        if next_block == blocks:  # This thread is likely to take the next group.
            next_block, next_index = 0, panels
        ahead = _look_ahead(weights, first_panel + next_index, next_block, _block_words(x))
        corner = start[0], start[1] + index * PANEL
        _multiply_block(part, out, corner, x, weights, bias, first_panel + index, block, ahead, wide)


def linear(
    part: Part,
    out: Floats2,
    rounded: Rounded,
    x: Rounded,
    weights: Matrix,
    bias: Floats1,
    outputs: int,
    activation: int,
    group_panels: int,
    wide: Words3,
) -> None:
    """out = activation(x times the weights, plus the bias), with whole panels of columns.

    If the result is wanted as `rounded`, each group is one block, and `out` is only a place to work for each thread.
    """
    first_panel, is_rounded = part.group * group_panels, len(rounded.scales) > 0
    panels = min(group_panels, len(weights.words) - first_panel)
    first_row = part.thread * (len(out) // len(wide)) if is_rounded else part.first
    first_column = 0 if is_rounded else first_panel * PANEL
    _multiply_group(part, out, (first_row, first_column), x, weights, bias, first_panel, panels, wide)
    if activation:
        for row in range(first_row, first_row + part.end - part.first):
            for column in range(first_column, first_column + panels * PANEL, LANES):
                store(out, (row, column), activated(load(out, (row, column)), activation))
    if is_rounded:
        round_rows(rounded, part.group, part, out, first_row, min(BLOCK, outputs - part.group * BLOCK))


def pool(
    part: Part,
    maxima: Floats2,
    work: Floats2,
    x: Rounded,
    weights: Matrix,
    bias: Floats1,
    boundaries: Indexes1,
    wide: Words3,
) -> None:
    """Raises each text's `maxima` to the greatest results of its rows, which never leave the cache.

    A part is one group of panels for all the rows, so no two threads write to one place.
    """
    room, rows, group_panels = len(work) // len(wide), boundaries[len(maxima)], work.shape[1] // PANEL
    first_panel, own, chunks = part.group * group_panels, part.thread * room, -(-rows // room)
    panels = min(group_panels, len(weights.words) - first_panel)
    for chunk in range(chunks):
        some = Part(chunk * rows // chunks, (chunk + 1) * rows // chunks, part.group, part.thread)
        _multiply_group(some, work, (own, 0), x, weights, bias, first_panel, panels, wide)
        for text in range(len(maxima)):
            first, end = max(some.first, boundaries[text]), min(some.end, boundaries[text + 1])
            for column in range(0, panels * PANEL if first < end else 0, LANES):
                top, zeros = load(maxima, (text, first_panel * PANEL + column)), full(0.0)
                for row in range(own + first - some.first, own + end - some.first):
                    each = load(work, (row, column))
                    top, zeros = where(each > top, each, top), zeros + each * 0  # NaN spoils the zeros.
                store(maxima, (text, first_panel * PANEL + column), top + zeros)


def pair_weights(part: Part, weights: Matrix) -> None:
    """Fills in the starts of whole blocks, for Winograd's inner product. A part's rows are panels."""
    for panel in range(part.first, part.end):
        for block in range(weights.words.shape[1] // BLOCK_WORDS):
            for column in range(0, PANEL, LANES):
                sums = full(0)
                for word in range(block * BLOCK_WORDS, block * BLOCK_WORDS + HALF_WORDS):
                    a = load(weights.words, (panel, word, column))
                    b = load(weights.words, (panel, word + HALF_WORDS, column))
                    sums = sums - (a << 16 >> 16) * (b << 16 >> 16) - (a >> 16) * (b >> 16)
                store(weights.starts, (panel, block, column), sums)
