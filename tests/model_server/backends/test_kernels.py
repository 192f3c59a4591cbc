"""The kernels against NumPy, with bounds checks on, for each instruction set that this machine has."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from anaume.bundle.program import ALIGNMENT, BLOCK, INT16_MAX, PANEL, WINOGRAD_INPUT, WINOGRAD_WEIGHT
from model_server.backends.native.calls import Calls, Rounding, Value, as_matrix
from model_server.backends.native.instruction_sets import usable_instruction_sets
from model_server.backends.native.library import load_library
from model_server.backends.native.operands import ACTIVATIONS, Texts
from model_server.backends.native.team import Team
from tracing.targets import panels
from tracing.targets.panels import pack_int8

INT16 = Rounding(WINOGRAD_INPUT)
round_matrix = partial(panels.round_matrix, largest=WINOGRAD_WEIGHT)
ACTIVATED = {
    None: lambda x: x,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
}


@pytest.fixture(params=usable_instruction_sets())
def team(request):
    with closing(Team(load_library(request.param, checks_bounds=True), threads=3)) as opened:
        yield opened


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)


def value(x):
    return Value(np.array([len(x)]), x.shape[1], x)


def run(team, kernel, x, *arguments, **options):
    out = getattr(calls := Calls(team, len(x)), kernel)(value(x), *arguments, **options)
    calls.run()
    return out


def multiply(team, x, matrix, bias, rounding=INT16, winograd=False, activation=None, out_rounding=None):
    calls, padded = Calls(team, len(x)), np.pad(bias, (0, -len(bias) % PANEL))
    matrix = calls.pair_weights(as_matrix(*matrix)) if winograd else as_matrix(*matrix)
    out = calls.linear(calls.quantize(value(x), rounding), matrix, padded, len(bias), activation, out_rounding)
    calls.run()
    return out


def linear(team, x, weight, bias=0, activation=None):
    """Both ways to multiply must give the same."""
    arguments = team, x, round_matrix(weight), np.zeros(len(weight), np.float32) + bias
    plain, paired = (multiply(*arguments, winograd=each, activation=activation).floats for each in (False, True))
    assert np.array_equal(plain, paired, equal_nan=True)
    return plain


def assert_near_product(found, x, weight):
    x, weight = x.astype(float), weight.astype(float)
    lengths = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=1))
    assert (np.abs(found - x @ weight.T) <= 1e-4 * lengths).all()


def test_odd_shapes_multiply_as_numpy_does(team, normal):
    shapes = [(rows, 37, 33) for rows in range(1, 27)] + [(145, 257, 1), (300, 1, 70), (5, 1153, 400), (2, 512, 31)]
    shapes += [(3, width, 5) for width in (254, 255, 256, 511)]
    for rows, width, outputs in shapes:
        x, weight, bias = normal(rows, width), normal(outputs, width), normal(outputs)
        assert_near_product(linear(team, x, weight), x, weight)
        assert linear(team, x, weight, bias) == pytest.approx(linear(team, x, weight) + bias, abs=1e-4)


def test_no_sum_overflows_however_the_values_line_up(team, normal):
    x = np.vstack(
        [np.ones(600), -np.ones(600), np.eye(600)[:2], np.eye(600)[:2].sum(0), np.sign(normal(600)), normal(3, 600)]
    )
    x = x.astype(np.float32)
    for size, weight_size in [(1, 1), (1e-25, 1e20), (3e37, 1e-9)]:
        assert_near_product(linear(team, x * size, x * weight_size), x * size, x * weight_size)
    widest = multiply(team, x, panels.round_matrix(x, INT16_MAX), np.zeros(len(x), "f"), Rounding(INT16_MAX))
    assert_near_product(widest.floats, x, x)


def test_zeros_give_the_bias_and_nan_spoils_only_its_own_row(team, normal):
    x, weight, bias = normal(6, 300), normal(5, 300), normal(5)
    alone = linear(team, x[5:], weight, bias)
    x[0], x[1], x[2, 299], x[3, 0], x[4, 7] = 0, 1e-42, np.nan, np.inf, -np.inf
    out = linear(team, x, weight, bias)
    assert ((out[:2] == bias).all(), (out[5:] == alone).all()) == (True, True)
    assert all(np.isnan(linear(team, x, weight, bias, each)[2:5]).all() for each in ACTIVATIONS)
    assert not linear(team, x[5:], 0 * weight).any()


def test_the_largest_codes_still_fit_winograds_sums(team):
    x, weight = np.zeros((2, 12, BLOCK), np.float32)
    x[:, 0], weight[:, BLOCK // 2] = (signs := np.tile([1, -1], 6)), signs
    x[:, BLOCK // 2] = weight[:, 0] = 0.5
    codes = run(team, "quantize", x, INT16).rounded.codes
    assert int(codes.max()) + int(round_matrix(weight)[0].max()) == WINOGRAD_INPUT + WINOGRAD_WEIGHT == INT16_MAX
    assert_near_product(linear(team, x, weight), x, weight)


@pytest.mark.parametrize("largest", [WINOGRAD_INPUT, INT16_MAX])
def test_every_instruction_set_gives_the_same_integers(normal, largest):
    x, (weight_codes, weight_scales), outcomes = normal(29, 700) ** 5, round_matrix(normal(45, BLOCK)), set()
    for name in usable_instruction_sets():
        with closing(Team(load_library(name, checks_bounds=True), 1)) as team:
            rounded = run(team, "quantize", x, Rounding(largest)).rounded
            # With scales of 1, the output is one block's sums, as near as a float holds them.
            block = rounded._replace(scales=np.ones_like(rounded.scales[:1]))
            calls, matrix = Calls(team, 29), as_matrix(weight_codes, np.ones_like(weight_scales))
            sums = calls.linear(Value(np.array([29]), BLOCK, rounded=block), matrix, np.zeros(64, "f"), 45)
            calls.run()
        exact = rounded.codes[0].astype(np.int64) @ weight_codes.transpose(0, 2, 1, 3).reshape(64, BLOCK)[:45].T
        assert ((sums.floats == exact.astype(np.float32)).all(), rounded.codes.max()) == (True, largest)
        outcomes.add((rounded.codes.tobytes(), rounded.scales.tobytes()))
    assert len(outcomes) == 1


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(("rows", "width"), [(1, 5), (150, 600)])
def test_rounding_within_a_step_equals_rounding_after_it(team, normal, bits, rows, width):
    x, rounding = normal(rows, width), Rounding(WINOGRAD_INPUT, tuple(normal(2, width)) if bits == 8 else None)
    arguments = team, x, round_matrix(normal(width, width)), normal(width)
    normed = run(team, "norm", x, None, tuple(normal(2, width)), 1e-5, rounding)
    for floats, within in [
        (normed.floats, normed.rounded),
        (multiply(*arguments, activation="gelu").floats, multiply(*arguments, INT16, False, "gelu", rounding).rounded),
    ]:
        after = run(team, "quantize", floats, rounding).rounded
        assert all(np.array_equal(*pair) for pair in zip(within[:4], after[:4], strict=True))


def test_the_bounds_checks_are_on(team, normal):
    x = normal(4, 20)
    for sources in ([0, 1, 2, 4], [10**9, 0, 0, 0]):
        with pytest.raises(IndexError):
            run(team, "gather", x, np.array([4]), np.array(sources)[:, None])
    gathered = run(team, "gather", x, np.array([2]), np.array([[3, -1], [0, 0]])).floats[:2]
    assert gathered.tolist() == [[*x[3], *[0] * 20], [*x[0], *x[0]]]


@pytest.mark.parametrize(("rows", "width", "outputs"), [(1, 1, 1), (13, 37, 33), (150, 515, 70)])
def test_8_bits_multiply_exactly_even_at_their_largest(team, normal, rows, width, outputs):
    x, shift, gain, scales = normal(rows + 3, width), normal(width), normal(width), normal(outputs)
    codes = np.clip(normal(outputs, width) * 60, -127, 127).astype(np.int8)
    codes[0], x[0], x[-2], x[-1, -1] = 127, shift + 1 / gain, shift, np.nan
    found = multiply(team, x, pack_int8(codes, scales), np.zeros(outputs, "f"), Rounding(0, (shift, gain))).floats
    expected = 0
    for first in range(0, width, BLOCK):
        block = ((x - shift) * gain)[:-2, first : first + BLOCK]
        factor = 127 / np.abs(block).max(1, keepdims=True)
        expected += np.rint(block * factor) @ codes[:, first : first + BLOCK].T.astype(float) / factor * scales
    assert found[:-2] == pytest.approx(expected, rel=1e-5, abs=2e-3)
    assert (found[-2].any(), np.isnan(found[-1]).all()) == (False, True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(team, activation):
    values = np.array([*np.linspace(-12, 12, 999), 0, 1e-30, 100, -100, 1e12, -1e12], np.float32)
    found = linear(team, np.zeros((1, 2), np.float32), np.zeros((len(values), 2), np.float32), values, activation)
    assert found[0] == pytest.approx(ACTIVATED[activation](values.astype(float)), abs=1e-6, rel=1e-6)


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (9, 37), (17, 768)])
def test_norm(team, normal, rows, width):
    x, residual, scale, shift = normal(rows, width) + 100, normal(rows, width), normal(width), normal(width)
    x[0] = 0
    for added in (None, residual):
        whole = x.astype(float) + (0 if added is None else added)
        expected = (whole - whole.mean(1, keepdims=True)) / np.sqrt(whole.var(1, keepdims=True) + 1e-5) * scale + shift
        found = run(team, "norm", x, None if added is None else value(added), (scale, shift), 1e-5).floats
        assert found == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("shape", [(1, 1), (45, 769)])
def test_sums_and_products(team, normal, shape):
    x, y = normal(2, *shape)
    assert (run(team, "combine", x, value(y), multiplies=False).floats == x + y).all()
    assert (run(team, "combine", x, value(y), multiplies=True).floats == x * y).all()


def attend(query, key, values, window, rotary, relative):
    """One text's, with each array as [heads, tokens, head size]."""
    places = np.arange(query.shape[1])
    distances = places - places[:, None]
    if rotary:
        cos, sin = (table[places] for table in rotary)
        halves = (np.split(each, 2, 2) for each in (query, key))
        query, key = (np.concatenate([a * cos - b * sin, b * cos + a * sin], 2) for a, b in halves)
    scores = query @ key.transpose(0, 2, 1) / math.sqrt(query.shape[2])
    if relative:
        middle = (relative[0].shape[2] - ALIGNMENT) // 2
        scores += np.einsum("hid,hdij->hij", query, relative[0][:, :, middle + distances])
        scores += np.einsum("hjd,hdij->hij", key, relative[1][:, :, middle - distances])
    scores[:, abs(distances) > (len(places) if window is None else window)] = -np.inf
    shares = np.exp(scores - scores.max(2, keepdims=True))
    return shares / shares.sum(2, keepdims=True) @ values


@pytest.mark.parametrize(
    ("size", "window", "tables", "spread"),
    [(64, None, "", 1), (7, None, "", 20), (6, 3, "rotary", 1), (34, 40, "rotary", 1), (9, None, "relative", 1)],
)
def test_attention_stays_within_each_text(team, normal, size, window, tables, spread):
    heads, boundaries = 3, np.cumsum([0, 1, 33, 2, 101, 5])
    query, key, values = normal(3, boundaries[-1], heads * size)
    query *= spread
    rotary = tuple(normal(2, 101, size // 2)) if tables == "rotary" else None
    relative = tuple(normal(2, heads, size, 201 + ALIGNMENT)) if tables == "relative" else None
    by_head = (x.astype(float).reshape(-1, heads, size).transpose(1, 0, 2) for x in (query, key, values))
    texts = zip(*(np.split(x, boundaries[1:-1], 1) for x in by_head), strict=True)
    expected = np.concatenate([attend(*text, window, rotary, relative) for text in texts], 1)
    expected = expected.transpose(1, 0, 2).reshape(query.shape)
    positions = np.concatenate([np.arange(length) for length in np.diff(boundaries)])

    def found(asked):
        calls, texts = Calls(team, len(key)), Texts(boundaries, np.searchsorted(asked, boundaries), positions[asked])
        inputs = tuple(map(value, (np.resize(query[asked], query.shape), key, values)))
        out = calls.attention(inputs, np.array([5]), texts, 101, heads, window, rotary, relative)
        calls.run()
        return out.floats[: len(asked)]

    for asked in (np.arange(len(query)), np.array([0, 36, 37, 80, 100, 136, 141])):
        assert found(asked) == pytest.approx(expected[asked], abs=1e-4)
    key[35] = np.nan
    assert np.isnan(found(np.arange(len(query)))).any(1).nonzero()[0].tolist() == [34, 35]


@pytest.mark.parametrize(("width", "count"), [(1, 1), (130, 0), (130, 999), (5001, 7)])
def test_the_head_finds_the_best_and_the_total(team, normal, width, count):
    logits, excluded = np.round(normal(5, width) * 30), np.arange(width) % 9 == 2
    logits[0], logits[1], logits[4, width // 2] = 0, np.sort(logits[1]) + 1e4, np.nan
    totals, best = run(team, "summarize", logits, excluded, count)
    assert totals[:4] == pytest.approx(np.logaddexp.reduce(logits[:4].astype(float), 1), rel=1e-6, abs=1e-6)
    order = np.argsort(np.where(excluded, np.inf, -logits[:4]), 1, kind="stable")
    assert best[:4].tolist() == order[:, : min(count, (~excluded).sum())].tolist()
    assert (np.isnan(totals[4]), set(best[4]) <= set(range(width))) == (True, True)


def test_runs_that_overlap_each_give_what_one_thread_does(team, normal):
    inputs, weights, bias = normal(4, 40, 64), as_matrix(*round_matrix(normal(64, 64) / 8)), normal(64)

    def through_ten_layers(x, team):
        calls, x, outcomes = Calls(team, len(x)), value(x), set()
        for _ in range(10):
            rounded = calls.quantize(x, INT16)
            calls.release(x)
            x = calls.linear(rounded, weights, bias, 64)
            calls.release(rounded)
        for _ in range(50):
            calls.run()
            outcomes.add(x.floats.tobytes())
        return outcomes

    with closing(Team(team.library, 1)) as alone:
        expected = [through_ten_layers(x, alone) for x in inputs]
    with ThreadPoolExecutor() as executor:
        assert [*executor.map(through_ten_layers, inputs, [team] * 4)] == expected
    assert [*map(len, expected)] == [1] * 4


@pytest.mark.parametrize("winograd", [False, True])
def test_pooling_gives_each_texts_greatest_product_and_keeps_nan(team, normal, winograd):
    """Texts begin and end within the chunks of rows, and the last group of panels is not whole."""
    x, matrix, bias = normal(400, BLOCK + 8), round_matrix(normal(500, BLOCK + 8)), normal(500)
    x[395, 3], boundaries = np.nan, np.array([0, 1, 133, 134, 390, 400])
    calls = Calls(team, len(x))
    weights = calls.pair_weights(as_matrix(*matrix)) if winograd else as_matrix(*matrix)
    maxima = calls.pool(calls.quantize(value(x), INT16), weights, np.pad(bias, (0, 12)), len(bias), boundaries)
    calls.run()
    np.testing.assert_array_equal(maxima, np.maximum.reduceat(multiply(team, x, matrix, bias).floats, boundaries[:-1]))
    assert np.isnan(maxima).any(1).tolist() == [False] * 4 + [True]
