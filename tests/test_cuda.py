"""Every architecture and task on a CUDA device. They are skipped on a machine without one."""

import pytest
import torch

import anaume
from tests.support.reference import assert_same, expected, token_scores
from tests.support.services import serving

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

KINDS = ["bert", "distilbert", "roberta", "albert", "electra", "deberta", "deberta-characters", "modernbert"]
TEXTS = ["[MASK]", "The capital of [MASK] is [MASK].", "東北大学でﾃﾞｰﾀを[MASK]。", "雨が降る。" * 4 + "[MASK]"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_traced_on_the_cpu_equals_the_pipeline(checkpoint, bundle, kind):
    with anaume.load(bundle(kind, "torchscript"), device="cuda") as model:
        assert model.info().models[0].device == "cuda"
        for text, answer in zip(TEXTS, model.fill_many(TEXTS), strict=True):
            assert_same(answer.model_dump(), expected(checkpoint(kind), text))
        scores = [token.log_probability for token in model.score("雨が降る。").tokens]
        assert scores == pytest.approx(token_scores(checkpoint(kind), "雨が降る。"), abs=1e-3)


def test_a_checkpoint_is_served_in_fp16_through_both_tiers(checkpoint):
    with (
        serving(checkpoint("modernbert"), "--precision", "fp16", ANAUME_DEVICE="cuda:0") as service,
        anaume.Client(service.url) as client,
    ):
        (info,) = client.info().models
        assert (info.target, info.precision, info.device) == ("torchscript", "fp16", "cuda:0")
        for text, answer in zip(TEXTS, client.fill_many(TEXTS), strict=True):
            best = expected(checkpoint("modernbert"), text)[0][0]["score"]
            assert answer.masks[0].candidates[0].score == pytest.approx(best, rel=0.02)
        assert client.rank(["雨が降る。", "雨が海。"]).ranking
        assert client.fill("雨が[MASK]", whole_word=True).labels
        assert client.correct("雨が海", confusions=[["海", "山"]], threshold=1e3).text == "雨が海"
