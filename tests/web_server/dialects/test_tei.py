"""Text Embeddings Inference's /embed_sparse. Its fields, statuses and types of error are from that server's source."""

import pytest

from tests.support.checkpoints import MAX_TOKENS
from tests.support.sparse import assert_vector, vectors

TEXTS = ["雨が降る。", "東北大学で学ぶ。"]
LONG = "雨 " * 50 + "森 " * 50


def embed(service, inputs, **fields):
    answer = service.client.post("/embed_sparse", json={"inputs": inputs, **fields}).raise_for_status().json()
    assert {tuple(entry) for each in answer for entry in each} == {("index", "value")}
    return [{entry["index"]: entry["value"] for entry in each} for each in answer]


@pytest.mark.parametrize("inputs", [TEXTS[0], TEXTS[:1], TEXTS])
def test_there_is_always_a_list_for_each_text(service, checkpoint, inputs):
    ours = embed(service, inputs, truncate=None, prompt_name=None, normalize=True)
    for own, theirs in zip(ours, vectors(checkpoint("ipadic"), TEXTS if inputs == TEXTS else TEXTS[:1]), strict=True):
        assert_vector(own, theirs)


@pytest.mark.parametrize("text", [LONG, LONG * 300], ids=["long", "over the limit on characters"])
def test_a_long_text_is_cut_at_the_end_unless_asked_otherwise(service, checkpoint, text):
    kept = 2 * (MAX_TOKENS - 2)
    start, end = vectors(checkpoint("ipadic"), [text[:kept], text[-kept:]])
    assert_vector(embed(service, text)[0], start)
    assert_vector(embed(service, text, truncate=True, truncation_direction="Left")[0], end)


@pytest.mark.parametrize(
    ("body", "status", "kind", "cause"),
    [
        ({"inputs": LONG, "truncate": False}, 413, "Validation", "at most 64 tokens, and has 102"),
        ({"inputs": "雨", "prompt_name": "title"}, 413, "Validation", "no prompt 'title'"),
        ({"inputs": ["雨"] * 2001}, 413, "Validation", "2,000"),
        ({"inputs": []}, 400, "Empty", "cannot be empty"),
        ({"inputs": ["雨", ""]}, 400, "Empty", "cannot be empty"),
        ({"inputs": [[101, 102]]}, 422, "Validation", "'inputs' must be a text"),
        ({"inputs": "雨", "truncation_direction": "up"}, 422, "Validation", "'truncation_direction'"),
        (["雨"], 422, "Validation", "'inputs' is required"),
    ],
)
def test_errors_have_its_shape(service, body, status, kind, cause):
    response = service.client.post("/embed_sparse", json=body)
    assert (response.status_code, sorted(response.json())) == (status, ["error", "error_type"])
    assert response.json()["error_type"] == kind
    assert cause in response.json()["error"]


def test_it_needs_the_key_and_reports_a_failed_backend_as_tei_does(tiers):
    model, gateway = tiers()
    model.backend.pool = lambda batch: 1 / 0
    refused, failed = (
        gateway.client.post("/embed_sparse", json={"inputs": "雨"}, headers={"x-api-key": key}) for key in ("no", "key")
    )
    assert (refused.status_code, failed.status_code, failed.json()["error_type"]) == (401, 424, "Backend")
