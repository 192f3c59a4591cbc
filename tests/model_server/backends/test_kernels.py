"""The int16 kernels against NumPy, with each instruction set that this machine has."""

import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hatch_build
from anaume.bundle.program import ALIGNMENT, BLOCK, PANEL
from anaume.errors import AnaumeError
from model_server.backends.native.calls import ACTIVATIONS, Calls, Matrix, Queries, Rounded
from model_server.backends.native.library import Pool, usable_libraries
from tracing.targets.panels import pack_int8, round_matrix

SANITIZED = os.getenv("SANITIZED_KERNELS")
try:
    LIBRARIES = {path.stem: path for path in Path(SANITIZED).iterdir()} if SANITIZED else usable_libraries()
except AnaumeError as error:
    pytest.skip(str(error), allow_module_level=True)
ACTIVATED = {
    None: lambda x: x,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
}


class Kernels:
    """Runs each call at once."""

    def __init__(self, library, threads):
        self.library, self.pool = library, Pool(library, threads)
        self.close = self.pool.close

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(calls := Calls(self.pool), name)(*arguments, **options)
            calls.run()
            return result

        return call


@pytest.fixture(params=LIBRARIES)
def kernels(request):
    with closing(Kernels(LIBRARIES[request.param], threads=3)) as opened:
        yield opened


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)


def linear(kernels, x, weight, bias=0, activation=None):
    padded = np.pad(np.zeros(len(weight), np.float32) + bias, (0, -len(weight) % PANEL))
    return kernels.linear(kernels.quantize(x), Matrix(*round_matrix(weight)), padded, len(weight), activation)


def assert_near_product(found, x, weight):
    x, weight = x.astype(float), weight.astype(float)
    lengths = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=1))
    assert (np.abs(found - x @ weight.T) <= 1e-4 * lengths).all()


def test_odd_shapes_multiply_as_numpy_does(kernels, normal):
    shapes = [(rows, 37, 33) for rows in range(1, 27)] + [(145, 257, 1), (300, 1, 70), (5, 1153, 400), (2, 512, 31)]
    for rows, width, outputs in shapes:
        x, weight, bias = normal(rows, width), normal(outputs, width), normal(outputs)
        assert_near_product(linear(kernels, x, weight), x, weight)
        assert linear(kernels, x, weight, bias) == pytest.approx(linear(kernels, x, weight) + bias, abs=1e-4)


def test_no_sum_overflows_however_the_values_line_up(kernels, normal):
    x = np.vstack(
        [np.ones(600), -np.ones(600), np.eye(600)[:2], np.eye(600)[:2].sum(0), np.sign(normal(600)), normal(3, 600)]
    )
    x = x.astype(np.float32)
    for size, weight_size in [(1, 1), (1e-25, 1e20), (3e37, 1e-9)]:
        assert_near_product(linear(kernels, x * size, x * weight_size), x * size, x * weight_size)


def test_zeros_give_the_bias_and_nan_spoils_only_its_own_row(kernels, normal):
    x, weight, bias = normal(6, 300), normal(5, 300), normal(5)
    alone = linear(kernels, x[5:], weight, bias)
    x[0], x[1], x[2, 299], x[3, 0], x[4, 7] = 0, 1e-42, np.nan, np.inf, -np.inf
    out = linear(kernels, x, weight, bias)
    assert ((out[:2] == bias).all(), (out[5:] == alone).all()) == (True, True)
    assert all(np.isnan(linear(kernels, x, weight, bias, each)[2:5]).all() for each in ACTIVATIONS)
    assert not linear(kernels, x[5:], 0 * weight).any()


def test_every_instruction_set_gives_the_same_integers(normal):
    x, weight, outcomes = normal(29, 700) ** 5, normal(45, 700), set()
    for library in LIBRARIES.values():
        with closing(Kernels(library, 1)) as kernels:
            codes, scales, _ = kernels.quantize(x)
            # With scales of 1, the output is one block's sums, as near as a float holds them.
            block = Rounded(codes[:1], np.ones_like(scales[:1]), None)
            weight_codes, weight_scales = round_matrix(weight[:, :BLOCK])
            sums = kernels.linear(block, Matrix(weight_codes, np.ones_like(weight_scales)), np.zeros(64, "f"), 45)
        exact = codes[0].astype(np.int64) @ weight_codes.transpose(0, 2, 1, 3).reshape(64, BLOCK)[:45].T
        assert (sums == exact.astype(np.float32)).all()
        outcomes.add((codes.tobytes(), scales.tobytes()))
    assert len(outcomes) == 1


@pytest.mark.parametrize(("rows", "width", "outputs"), [(1, 1, 1), (13, 37, 33), (150, 515, 70)])
def test_8_bits_multiply_exactly_even_at_their_largest(kernels, normal, rows, width, outputs):
    x, shift, gain, scales = normal(rows + 3, width), normal(width), normal(width), normal(outputs)
    codes = np.clip(normal(outputs, width) * 60, -127, 127).astype(np.int8)
    codes[0], x[0], x[-2], x[-1, -1] = 127, shift + 1 / gain, shift, np.nan
    padded = np.zeros(outputs + PANEL, np.float32)
    found = kernels.linear(kernels.quantize(x, (shift, gain)), Matrix(*pack_int8(codes, scales)), padded, outputs)
    expected = 0
    for first in range(0, width, BLOCK):
        block = ((x - shift) * gain)[:-2, first : first + BLOCK]
        factor = 127 / np.abs(block).max(1, keepdims=True)
        expected += np.rint(block * factor) @ codes[:, first : first + BLOCK].T.astype(float) / factor * scales
    assert found[:-2] == pytest.approx(expected, rel=1e-5, abs=2e-3)
    assert (found[-2].any(), np.isnan(found[-1]).all()) == (False, True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(kernels, activation):
    values = np.array([*np.linspace(-12, 12, 999), 0, 1e-30, 100, -100, 1e12, -1e12], np.float32)
    found = linear(kernels, np.zeros((1, 2), np.float32), np.zeros((len(values), 2), np.float32), values, activation)
    assert found[0] == pytest.approx(ACTIVATED[activation](values.astype(float)), abs=1e-6, rel=1e-6)


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (9, 37), (17, 768)])
def test_norm(kernels, normal, rows, width):
    x, residual, scale, shift = normal(rows, width) + 100, normal(rows, width), normal(width), normal(width)
    x[0] = 0
    for added in (None, residual):
        whole = x.astype(float) + (0 if added is None else added)
        expected = (whole - whole.mean(1, keepdims=True)) / np.sqrt(whole.var(1, keepdims=True) + 1e-5) * scale + shift
        assert kernels.norm(x, added, scale, shift, 1e-5) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("shape", [(1, 1), (45, 769)])
def test_sums_and_products(kernels, normal, shape):
    x, y = normal(2, *shape)
    assert (kernels.combine(x, y, multiplies=False) == x + y).all()
    assert (kernels.combine(x, y, multiplies=True) == x * y).all()


def attend(query, key, value, window, rotary, relative):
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
    return shares / shares.sum(2, keepdims=True) @ value


@pytest.mark.parametrize(
    ("size", "window", "tables", "spread"),
    [(64, None, "", 1), (7, None, "", 20), (6, 3, "rotary", 1), (34, 40, "rotary", 1), (9, None, "relative", 1)],
)
def test_attention_stays_within_each_text(kernels, normal, size, window, tables, spread):
    heads, boundaries = 3, np.cumsum([0, 1, 33, 2, 101, 5])
    query, key, value = normal(3, boundaries[-1], heads * size)
    query *= spread
    rotary = tuple(normal(2, 101, size // 2)) if tables == "rotary" else None
    relative = tuple(normal(2, heads, size, 201 + ALIGNMENT)) if tables == "relative" else None
    by_head = (x.astype(float).reshape(-1, heads, size).transpose(1, 0, 2) for x in (query, key, value))
    texts = zip(*(np.split(x, boundaries[1:-1], 1) for x in by_head), strict=True)
    expected = np.concatenate([attend(*text, window, rotary, relative) for text in texts], 1)
    expected = expected.transpose(1, 0, 2).reshape(query.shape)
    positions = np.concatenate([np.arange(length) for length in np.diff(boundaries)])
    for asked in (np.arange(len(query)), np.array([0, 36, 37, 80, 100, 136, 141])):
        queries = Queries(np.searchsorted(asked, boundaries), positions[asked])
        found = kernels.attention((query[asked], key, value), queries, boundaries, heads, window, rotary, relative)
        assert found == pytest.approx(expected[asked], abs=1e-4)
    key[35] = np.nan
    found = kernels.attention(
        (query, key, value), Queries(boundaries, positions), boundaries, heads, window, rotary, relative
    )
    assert np.isnan(found).any(1).nonzero()[0].tolist() == [34, 35]


@pytest.mark.parametrize(("width", "count"), [(1, 1), (130, 0), (130, 999), (5001, 7)])
def test_the_head_finds_the_best_and_the_total(kernels, normal, width, count):
    logits, excluded = np.round(normal(5, width) * 30), np.arange(width) % 9 == 2
    logits[0], logits[1], logits[4, width // 2] = 0, np.sort(logits[1]) + 1e4, np.nan
    totals, best = kernels.summarize(logits, excluded, count)
    assert totals[:4] == pytest.approx(np.logaddexp.reduce(logits[:4].astype(float), 1), rel=1e-6, abs=1e-6)
    order = np.argsort(np.where(excluded, np.inf, -logits[:4]), 1, kind="stable")
    assert best[:4].tolist() == order[:, : min(count, (~excluded).sum())].tolist()
    assert (np.isnan(totals[4]), set(best[4]) <= set(range(width))) == (True, True)


def test_pools_side_by_side_that_share_a_larger_one_each_give_what_one_thread_does(kernels, normal):
    inputs, weights, bias = normal(3, 40, 64), Matrix(*round_matrix(normal(64, 64) / 8)), normal(64)
    expected = []
    for x in inputs:
        for _ in range(10):
            x = kernels.linear(kernels.quantize(x), weights, bias, 64)
        expected.append({x.tobytes()})

    def through_ten_layers(x, own):
        calls, x = Calls(own, kernels.pool), x.copy()
        for _ in range(10):
            rounded = calls.quantize(x)
            calls.release(x)
            x = calls.linear(rounded, weights, bias, 64)
            calls.release(rounded)
        calls.run()
        return x.tobytes()

    def repeat(x, threads):
        with closing(Pool(kernels.library, threads)) as own:
            return {through_ten_layers(x, own) for _ in range(20)}

    with ThreadPoolExecutor() as executor:
        assert [*executor.map(repeat, inputs, [1, 2, 9])] == expected


@pytest.mark.skipif(bool(SANITIZED) or not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(
    ("checks", "runtime", "tests"),
    [("address,undefined,float-cast-overflow", "libasan.so", "test"), ("thread", "libtsan.so", "pools")],
)
def test_under_sanitizers(tmp_path, monkeypatch, checks, runtime, tests):
    monkeypatch.setenv("CC", "gcc")
    for name in LIBRARIES if tests == "test" else ["portable"]:
        hatch_build.compile_kernels(
            name, tmp_path / f"{name}.so", ["-O1", f"-fsanitize={checks}", "-fno-sanitize-recover=all"]
        )
    preload = subprocess.check_output(["gcc", f"-print-file-name={runtime}"], text=True).strip()
    env = {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0", "SANITIZED_KERNELS": str(tmp_path)}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"}
    # ThreadSanitizer cannot start with as many random bits in addresses as newer kernels have.
    command = [
        *["setarch", "-R"] * (checks == "thread"),
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "--noconftest",
        __file__,
        "-k",
        tests,
    ]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert (result.returncode, " passed" in result.stdout) == (0, True), result.stdout + result.stderr


@pytest.mark.skipif(bool(SANITIZED), reason="tests no kernel")
def test_kernels_that_are_missing_or_out_of_date_are_noticed(tmp_path, monkeypatch, caplog):
    assert (usable_libraries(), caplog.text) == (LIBRARIES, "")
    for name in ("slow", "stale"):
        (tmp_path / name).mkdir()
        shutil.copy(LIBRARIES["portable"], tmp_path / name)
    monkeypatch.setattr(f"{Pool.__module__}.__file__", str(tmp_path / "slow/library.py"))
    assert ([*usable_libraries()], "are missing" in caplog.text) == (["portable"], len(LIBRARIES) > 1)
    monkeypatch.setattr(f"{Pool.__module__}.__file__", str(tmp_path / "stale/library.py"))
    monkeypatch.setattr(f"{Pool.__module__}._SOURCES", tmp_path)
    with pytest.raises(AnaumeError, match="compiled from other sources"):
        usable_libraries()
