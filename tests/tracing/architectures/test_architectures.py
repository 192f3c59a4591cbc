import shutil
from dataclasses import replace

import onnxruntime
import pytest
import torch

from anaume.errors import BundleError, TraceError
from anaume.settings import EngineSettings
from model_server.model import Model
from model_server.self_check import probe_pass
from tests.support.checkpoints import KINDS, VARIANTS, edit_json, make_checkpoint
from tests.support.engine import ask
from tests.support.reference import assert_same, expected
from tests.support.tracing import assert_refused, take_weights
from tracing.options import TraceOptions
from tracing.trace import trace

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
@pytest.mark.parametrize("kind", KINDS | VARIANTS)
def test_packed_answers_equal_the_pipeline(checkpoint, bundle, kind, target):
    assert_matches_pipeline(bundle(kind, target), checkpoint(kind))


@pytest.mark.skipif(torch.__version__ < "2.2", reason="this torch has no fp16 on the CPU")
@pytest.mark.parametrize("kind", ["bert", "deberta-characters", "modernbert"])
def test_an_fp16_bundle_holds_halves_and_is_nearly_exact(checkpoint, bundle, out, kind):
    figures = trace(str(checkpoint(kind)), out, TraceOptions(target="torchscript", precision="fp16")).verification
    assert 1e-4 < figures.max_log_error < 0.05
    assert {each.dtype for each in torch.jit.load(out / "model.pt").buffers()} == {torch.float16}
    requests = [{"text": text, "top_k": 1} for text in TEXTS]
    for half, exact in zip(ask(out, requests), ask(bundle(kind), requests), strict=True):
        scores = [answer["masks"][0]["candidates"][0]["score"] for answer in (half, exact)]
        assert scores[0] == pytest.approx(scores[1], rel=0.02)


def test_weights_that_overflow_fp16_are_refused(tmp_path, checkpoint, out):
    source = shutil.copytree(checkpoint("bert"), tmp_path / "source")
    weights = take_weights(source)
    weights["bert.encoder.layer.0.intermediate.dense.bias"][0] = 1e5
    torch.save(weights, source / "pytorch_model.bin")
    with pytest.raises(TraceError, match="Use fp32"):
        trace(str(source), out, TraceOptions(target="torchscript", precision="fp16"))


@pytest.mark.parametrize("target", ["onnx", "torchscript"])
@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("bert", {"hidden_act": "relu", "tie_word_embeddings": False, "num_hidden_layers": 1}),
        ("roberta", {"hidden_act": "gelu_new"}),
        ("distilbert", {"activation": "relu", "sinusoidal_pos_embds": True}),
        ("albert", {"num_hidden_groups": 2, "inner_group_num": 2, "num_hidden_layers": 4}),
        ("electra", {"embedding_size": 32, "hidden_act": "relu"}),
        (
            "deberta",
            {"share_att_key": False, "position_biased_input": True, "type_vocab_size": 2, "norm_rel_ebd": "none"},
        ),
        (
            "deberta",
            {"position_buckets": -1, "max_relative_positions": 6, "conv_kernel_size": 5, "num_hidden_layers": 1},
        ),
        ("modernbert", dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)),
        ("modernbert", {"decoder_bias": False, "hidden_activation": "silu", "num_hidden_layers": 2}),
    ],
)
def test_less_common_configurations(tmp_path, kind, config, target):
    source = make_checkpoint(tmp_path / "source", kind, **config)
    trace(str(source), tmp_path / "out", TraceOptions(target=target))
    assert_matches_pipeline(tmp_path / "out", source)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("deberta", {"relative_attention": ...}),
        ("deberta", {"pos_att_type": "c2p"}),
        ("deberta", {"conv_groups": 2}),
        ("deberta", {"legacy": False}),
        ("modernbert", {"local_rope_theta": None}),
        ("modernbert", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}),
    ],
)
def test_a_setting_that_the_forward_pass_lacks_is_named(tmp_path, checkpoint, out, kind, changes):
    source = shutil.copytree(checkpoint(kind), tmp_path / "source")
    edit_json(source / "config.json", **changes)
    assert_refused(source, out, f"has {next(iter(changes))}=")


@pytest.mark.parametrize(("kind", "head"), [("deberta", "cls.predictions"), ("electra", "generator")])
def test_a_discriminator_is_told_by_its_missing_weights(tmp_path, checkpoint, out, kind, head):
    source = shutil.copytree(checkpoint(kind), tmp_path / "source")
    weights = {name.replace(head, "lm_predictions.lm_head"): each for name, each in take_weights(source).items()}
    torch.save(weights, source / "pytorch_model.bin")
    assert_refused(source, out, f"no trained masked-language-model .* lacks {head}")


def test_alberts_layers_are_stored_once(tmp_path):
    def size(layers):
        source = make_checkpoint(tmp_path / f"{layers}", "albert", intermediate_size=1024, num_hidden_layers=layers)
        trace(str(source), source / "out", TraceOptions(precision="fp32"))
        return (source / "out/weights.bin").stat().st_size

    assert size(2) == size(6) > 250_000


def test_neither_special_nor_unnamed_tokens_are_offered(tmp_path):
    source = make_checkpoint(tmp_path / "source", "xlm-roberta", vocab_size=768)
    trace(str(source), tmp_path / "out", TraceOptions(precision="fp32"))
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


def test_a_large_vocabulary_is_shortlisted_and_every_answer_stays_exact(tmp_path, monkeypatch):
    source = make_checkpoint(tmp_path / "source", "bert", extra_words=20_000, tie_word_embeddings=False)
    trace(str(source), tmp_path / "out", TraceOptions(precision="fp32"))
    assert_matches_pipeline(tmp_path / "out", source)
    text = TEXTS[2]
    exact = {each["token_str"]: each["score"] for each in expected(source, text, 20_000)[0]}
    unlikely = [word for word in exact if word.startswith("word")][-20:]
    for options in ({"top_k": 100}, {"top_k": 1_000}, {"targets": unlikely, "top_k": 20}):
        request = {"text": text.replace("[MASK]", " [MASK] "), **options}
        for candidate in ask(tmp_path / "out", [request])[0]["masks"][0]["candidates"]:
            assert candidate["score"] == pytest.approx(exact[candidate["token_str"]], rel=2e-4), options

    model = Model.load(tmp_path / "out", EngineSettings())
    assert "shortlist" in model.manifest.signature.inputs
    # Only the whole table has the exact score of a token that is neither among the best nor named.
    run, asked, outputs = onnxruntime.InferenceSession.run, probe_pass(model.probes[0]), []

    def watched(*given):
        outputs.append(run(*given)[0])
        return [outputs[-1].copy()]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    (whole,) = model.log_probabilities([asked])
    least_likely = whole[0].argsort()[:20].tolist()
    plain, with_targets = model.scores([replace(asked, named=()), replace(asked, top_k=0, named=least_likely)])
    assert abs(outputs[-1][: len(whole)] - whole).max() > 2e-3, (
        "The shortlist was not used, so this test proves nothing."
    )
    assert with_targets[0].named == pytest.approx(whole[0, least_likely], abs=2e-4)
    assert plain[0].best_ids.tolist() == (-whole[0]).argsort()[:5].tolist()


def test_wrong_tokens_from_the_plain_shortlist_fail_the_trace_and_the_self_check(checkpoint, bundle, out, monkeypatch):
    from model_server.backends.onnx import OnnxBackend  # "make test-py310" reads this file with no ONNX Runtime.

    traced, run = bundle("bert"), OnnxBackend.run

    def shifted(backend, batch):
        plain = not any(len(wanted.named) for wanted in batch.wanted)
        return [each._replace(best_ids=each.best_ids - 1) if plain else each for each in run(backend, batch)]

    monkeypatch.setattr(OnnxBackend, "run", shifted)
    assert_refused(checkpoint("bert"), out, "disagrees with transformers")
    with pytest.raises(BundleError, match="self-check on this machine"):
        Model.load(traced, EngineSettings())
