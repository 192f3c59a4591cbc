import pytest

from tests.support.checkpoints import KINDS, make_checkpoint
from tests.support.engine import ask
from tests.support.reference import assert_same, expected
from tracing.trace import TraceOptions, trace

TEXTS = [
    "[MASK]",
    "The capital of [MASK] is [MASK].",
    "東北大学でﾃﾞｰﾀを[MASK]。",
    "雨が降る。" * 4 + "[MASK]",
    "a [MASK]",
]


def assert_matches_pipeline(folder, source):
    for text, answer in zip(TEXTS, ask(folder, [{"text": text} for text in TEXTS]), strict=True):
        assert_same(answer, expected(source, text))


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
@pytest.mark.parametrize("kind", KINDS)
def test_packed_answers_equal_the_pipeline(checkpoint, bundle, kind, target):
    assert_matches_pipeline(bundle(kind, target), checkpoint(kind))


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("bert", {"hidden_act": "relu", "tie_word_embeddings": False, "num_hidden_layers": 1}),
        ("roberta", {"hidden_act": "gelu_new"}),
        ("distilbert", {"activation": "relu", "sinusoidal_pos_embds": True}),
    ],
)
def test_less_common_configurations(tmp_path, kind, config, target):
    source = make_checkpoint(tmp_path / "source", kind, **config)
    trace(str(source), tmp_path / "out", TraceOptions(target=target))
    assert_matches_pipeline(tmp_path / "out", source)


def test_neither_special_nor_unnamed_tokens_are_offered(tmp_path):
    source = make_checkpoint(tmp_path / "source", "xlm-roberta", vocab_size=768)
    trace(str(source), tmp_path / "out", TraceOptions())
    (answer,) = ask(tmp_path / "out", [{"text": "a <mask>", "top_k": 1_000}])
    assert {candidate["token"] for candidate in answer["masks"][0]["candidates"]} == set(range(4, 641))


@pytest.mark.parametrize("kind", ["roberta", "xlm-roberta"])
def test_a_candidate_brings_no_space_of_its_own(bundle, kind):
    requests = [
        {"text": "The <mask> of France", "top_k": 600},
        {"text": "The x of France", "span": [4, 5], "top_k": 600},
    ]
    for answer in ask(bundle(kind), requests):
        assert answer["masks"][0]["start"] == 4
        for candidate in answer["masks"][0]["candidates"]:
            if word := candidate["token_str"].strip():
                assert candidate["sequence"] == f"The {word} of France"
