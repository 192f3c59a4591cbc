"""Verification fails for each mistake that a family invites. The windows and buckets have their real sizes."""

import functools
from dataclasses import replace

import pytest
import torch

from tests.support.checkpoints import make_checkpoint
from tests.support.tracing import assert_refused
from tracing import trace as tracing
from tracing.architectures import deberta, modernbert
from tracing.architectures.base import Attention
from tracing.options import TraceOptions
from tracing.targets.onnx_attention import Layout, OnnxAttention
from tracing.targets.torch_ops import RowOps, TorchOps
from tracing.trace import trace

DISAGREES = "disagrees with transformers"
REAL_SIZES = {
    "modernbert": {"local_attention": 128, "max_position_embeddings": 600, "num_hidden_layers": 5},
    "deberta-characters": {"position_buckets": 256, "max_position_embeddings": 512},
}


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    return functools.cache(lambda kind: make_checkpoint(tmp_path_factory.mktemp(kind) / "in", kind, **REAL_SIZES[kind]))


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
@pytest.mark.parametrize("kind", REAL_SIZES)
def test_without_a_mistake_it_passes(sized, out, kind, target):
    assert trace(str(sized(kind)), out, TraceOptions(target=target)).verification.top1_agreement == 1


@pytest.mark.parametrize(
    "wrong",
    [
        lambda window, rotary: Attention(None, rotary),
        lambda window, rotary: Attention(window and window - 1, rotary),
        lambda window, rotary: Attention(window, "layers.full_attention"),
    ],
    ids=["no window", "a window one too narrow", "one rotary base for both kinds of layer"],
)
def test_modernberts_attention(sized, out, monkeypatch, wrong):
    monkeypatch.setattr(modernbert, "Attention", wrong)
    assert_refused(sized("modernbert"), out, DISAGREES)


@pytest.mark.parametrize("method", ["_make_row_bias", "_make_blocks"], ids=["in short texts", "in long texts"])
def test_a_window_that_is_wrong_at_only_some_lengths(sized, out, monkeypatch, method):
    right = getattr(OnnxAttention, method)
    monkeypatch.setattr(OnnxAttention, method, lambda self, window: right(self, window and window + 1))
    assert_refused(sized("modernbert"), out, DISAGREES)


def test_masked_queries_that_are_turned_at_the_wrong_positions(sized, out, monkeypatch):
    right = TorchOps._rotate

    def by_number(self, x, positions, how):
        return right(self, x, positions if positions is self._positions else positions * 0, how)

    monkeypatch.setattr(TorchOps, "_rotate", by_number)
    assert_refused(sized("modernbert"), out, DISAGREES, target="torchscript")


def test_far_distances_without_their_buckets(sized, out, monkeypatch):
    monkeypatch.setattr(deberta, "_rows_by_distance", lambda _, n: (torch.arange(n - 1, -n, -1) + 256).clamp(0, 511))
    assert_refused(sized("deberta-characters"), out, DISAGREES)


@pytest.mark.parametrize("target", ["onnx", "torchscript", "inf2"])
def test_a_convolution_that_reads_the_text_beside_it(sized, out, monkeypatch, target):
    def across_texts(_, x, reach):
        padded = torch.nn.functional.pad(x, (0, 0, 1, 1))
        return torch.cat([padded[..., :-2, :], x, padded[..., 2:, :]], -1)

    def across_texts_in_rows(self, x, reach):
        is_real = torch.relu(self._bias + 1)[:, 0, -1, :, None] == 0  # The last column is padding, or nothing leaks.
        return across_texts(self, x * (is_real | ~is_real.any(1, keepdim=True)), reach)

    def as_one_text(self, places):
        nearest, _ = right(self, places)
        return nearest, self._graph.node("Sub", places, nearest)

    right = Layout.look_up
    monkeypatch.setattr(Layout, "look_up", as_one_text)
    monkeypatch.setattr(TorchOps, "neighbours", across_texts)
    monkeypatch.setattr(RowOps, "neighbours", across_texts_in_rows)
    monkeypatch.setattr(tracing, "import_neuron_sdk", lambda _: None)
    assert_refused(sized("deberta-characters"), out, DISAGREES, target=target)


def test_rinnas_positions_numbered_as_robertas_are(checkpoint, out, monkeypatch):
    monkeypatch.setattr("tracing.checkpoint.replace", lambda architecture, **_: replace(architecture))
    assert_refused(checkpoint("rinna"), out, DISAGREES)
