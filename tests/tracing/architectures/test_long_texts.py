"""Texts too long for a mask over every pair of their tokens."""

import functools

import pytest

from anaume.bundle.manifest import read_manifest
from tests.support.checkpoints import SENTENCES, make_checkpoint
from tests.support.engine import ask
from tests.support.reference import assert_same, expected
from tests.support.tracing import assert_refused
from tracing.options import TraceOptions
from tracing.trace import trace

PROSE = "".join(SENTENCES)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return functools.cache(
        lambda kind: make_checkpoint(tmp_path_factory.mktemp(kind) / "source", kind, max_position_embeddings=2_100)
    )


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
@pytest.mark.parametrize("kind", ["modernbert", "bert"])
def test_long_and_short_texts_share_a_batch(long, tmp_path, kind, target):
    trace(str(long(kind)), tmp_path, TraceOptions(target=target, max_tokens=1_000))
    texts = [f"[MASK]{PROSE[:600]}[MASK]", "雨が[MASK]", f"{PROSE[:200]}[MASK]{PROSE[200:400]}", "[MASK]と[MASK]"]
    for text, answer in zip(texts, ask(tmp_path, [{"text": text} for text in texts], batch_tokens=4_096), strict=True):
        assert not answer["truncated"]
        assert_same(answer, expected(long(kind), text))


@pytest.mark.parametrize(("kind", "max_tokens"), [("modernbert", 2_048), ("bert", 2_100)])
def test_only_modernbert_reads_less_than_it_can_by_default(long, tmp_path, kind, max_tokens):
    assert trace(str(long(kind)), tmp_path, TraceOptions(precision="fp32")).max_tokens == max_tokens


def test_a_text_longer_than_the_flag_gets_a_window(anaume, long, tmp_path):
    assert anaume("trace", long("modernbert"), "--out", tmp_path, "--max-tokens", 100).returncode == 0
    assert read_manifest(tmp_path).max_tokens == 100
    assert ask(tmp_path, {"text": f"{PROSE[:200]}[MASK]"})["truncated"]


@pytest.mark.parametrize(("max_tokens", "cause"), [(2_101, "reads at most 2,100"), (0, "16 or more")])
def test_a_length_that_cannot_be_served_is_refused(long, out, max_tokens, cause):
    assert_refused(long("modernbert"), out, cause, max_tokens=max_tokens)
