"""The native API, through the real gateway and model server."""

import json

import pytest

from tests.support.checkpoints import MAX_TOKENS
from tests.support.reference import assert_error, assert_same, expected

SENTENCE = "お爺さんは森に狩りへ出かける"
MARKED = "お爺さんは森に[MASK]へ出かける"


@pytest.fixture
def post(service):
    return lambda body, route="/invocations": service.client.post(route, content=json.dumps(body))


@pytest.fixture
def hunting(post):
    """The mask_index of 狩り."""
    tokens = post({"text": SENTENCE}, "/tokenize").json()["tokens"]
    (token,) = [token for token in tokens if token["token"] == "狩り"]
    assert (token["start"], token["end"]) == (7, 9)
    return token["index"]


def test_the_three_ways_to_mark_a_blank_agree(post, checkpoint, hunting):
    ways = [
        ({"text": MARKED}, 13),
        ({"text": MARKED.replace("[MASK]", "［ＭＡＳＫ］")}, 13),
        ({"text": SENTENCE, "span": [7, 9]}, 9),
        ({"text": SENTENCE, "mask_index": hunting}, 9),
        ({"text": SENTENCE, "mask_index": str(hunting), "span": None}, 9),
    ]
    for request, end in ways:
        answer = post(request).json()
        assert_same(answer, expected(checkpoint("ipadic"), MARKED))
        assert (answer["masks"][0]["start"], answer["masks"][0]["end"]) == (7, end)
        assert (answer["model"], answer["truncated"]) == ("ipadic:1", False)


def test_sequence_is_the_callers_own_text(post):
    (mask,) = post({"text": " ＡＩで\n🙂[MASK]を ﾃﾞｰﾀ ", "top_k": 50}).json()["masks"]
    assert any(candidate["token_str"].startswith("##") for candidate in mask["candidates"])
    assert (mask["start"], mask["end"]) == (6, 12)
    for candidate in mask["candidates"]:
        assert candidate["sequence"] == f" ＡＩで\n🙂{candidate['token_str'].removeprefix('##')}を ﾃﾞｰﾀ "


def test_several_masks_keep_the_same_shape(post, checkpoint):
    answer = post({"text": "[MASK]で[MASK]を買う", "top_k": 3}).json()
    assert_same(answer, expected(checkpoint("ipadic"), "[MASK]で[MASK]を買う", 3))
    assert [(mask["start"], mask["end"]) for mask in answer["masks"]] == [(0, 6), (7, 13)]
    best = answer["masks"][1]["candidates"][0]
    assert best["sequence"] == f"[MASK]で{best['token_str'].removeprefix('##')}を買う"


def test_an_array_is_answered_in_order(post, checkpoint):
    texts = [f"{'雨が降る。' * count}明日は[MASK]だ。" for count in (7, 0, 3, 1, 9, 0)]
    answers = post([{"text": text} for text in texts]).json()
    for text, answer in zip(texts, answers, strict=True):
        assert_same(answer, expected(checkpoint("ipadic"), text))
    assert post([]).json() == []
    assert isinstance(post([{"text": MARKED}]).json(), list)


def test_long_text_is_read_through_a_window_around_each_mask(post, checkpoint):
    text = "[MASK]。" + "雨。" * 200 + "[MASK]。" + "海。" * 200 + "[MASK]"
    answer = post({"text": text}).json()
    assert answer["truncated"]
    windows = [
        "[MASK]。" + "雨。" * 30,
        "。" + "雨。" * 15 + "[MASK]。" + "海。" * 14 + "海",
        "。" + "海。" * 30 + "[MASK]",
    ]
    assert_same(answer, [expected(checkpoint("ipadic"), window)[0] for window in windows])
    for mask, window in zip(answer["masks"], windows, strict=True):
        best = mask["candidates"][0]
        assert text[mask["start"] : mask["end"]] == "[MASK]"
        assert best["sequence"] == window.replace("[MASK]", best["token_str"].removeprefix("##"))


@pytest.mark.parametrize(("masks", "truncated"), [(MAX_TOKENS - 2, False), (MAX_TOKENS - 1, True)])
def test_truncation_starts_just_past_the_models_limit(post, masks, truncated):
    answer = post({"text": "[MASK]" * masks}).json()
    assert (len(answer["masks"]), answer["truncated"]) == (masks, truncated)


@pytest.mark.parametrize("index", [0, -1, 4, 10**30])
def test_a_mask_index_out_of_range_gives_the_range(post, index):
    assert_error(post({"text": "雨が海", "mask_index": index}), 422, "invalid_request", "from 1 to 3")


@pytest.mark.parametrize(
    ("body", "mention"),
    [
        ({"text": SENTENCE}, "Nothing is masked"),
        ({"text": " \n\u3000"}, "'text' is blank"),
        ({"text": "\0", "mask_index": 1}, "no token"),
        ({}, "'text' is required"),
        ({"text": 7}, "'text' should be a valid string"),
        ({"text": "a\ud800[MASK]"}, "lone surrogate at character 1"),
        ({"text": MARKED, "model": "\ud800"}, "'model'"),
        ({"text": MARKED, "\ud800": 1}, "Unknown field"),
        ({"text": MARKED, "topk": 3}, "Unknown field 'topk'"),
        ({"text": MARKED, "mask_index": 1}, "both"),
        ({"text": MARKED, "span": [0, 1]}, "both"),
        ({"text": SENTENCE, "span": [0, 1], "mask_index": 1}, "both"),
        ({"text": SENTENCE, "mask_index": True}, "not true or false"),
        ({"text": SENTENCE, "mask_index": 1.5}, "'mask_index'"),
        ({"text": SENTENCE, "span": [False, True]}, "two whole numbers"),
        ({"text": SENTENCE, "span": [1]}, "two whole numbers"),
        ({"text": SENTENCE, "span": [3, 3]}, "<= 14"),
        ({"text": SENTENCE, "span": [-1, 3]}, "<= 14"),
        ({"text": SENTENCE, "span": [3, 15]}, "<= 14"),
        ({"text": MARKED, "top_k": 0}, "'top_k'"),
        ({"text": MARKED, "top_k": True}, "not true or false"),
        (MARKED, "must be a JSON object"),
        ([{"text": MARKED}, {"text": SENTENCE}], "Array item 1: Nothing is masked"),
    ],
)
def test_an_invalid_request_names_its_fault(post, body, mention):
    assert_error(post(body), 422, "invalid_request", mention)


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (lambda: {"text": "[MASK]" + "雨" * 49_995}, "50,000"),
        (lambda: {"text": "[MASK]" + "\ufdfa" * 6_000}, "100,000"),
        (lambda: {"text": "[MASK]a" + "\u0301\u0316" * 129}, "256 combining"),
        (lambda: {"text": "[MASK]" * 129}, "128"),
        (lambda: {"text": MARKED, "top_k": 1_001}, "1,000"),
        (lambda: [{"text": MARKED}] * 2_001, "2,000"),
        (lambda: [{"text": "[MASK]" * 128, "top_k": 1}] * 100, "262,144 tokens"),
        (lambda: [{"text": MARKED, "top_k": 1_000}] * 200, "16,000,000 characters"),
        (lambda: json.loads("[" * 17 + "]" * 17), "limit of 16"),
        (lambda: [0] * 100_001, "100,000 JSON values"),
    ],
)
def test_past_a_limit_the_refusal_names_it(post, body, limit):
    assert_error(post(body()), 422, "limit_exceeded", limit)


def test_a_request_at_the_limits_is_answered(post):
    assert post({"text": "雨" * 49_994 + "[MASK]"}).json()["masks"][0]["end"] == 50_000
    assert len(post({"text": "[MASK]" * 128}).json()["masks"]) == 128
    assert len(post({"text": MARKED, "top_k": 1_000}).json()["labels"]) == 1_000
    assert len(post([{"text": MARKED}] * 2_000).json()) == 2_000
    assert post({"text": '[{"\\' * 9_000 + "[MASK]"}).status_code == 200


def test_a_model_is_chosen_by_name_or_name_and_version(post):
    for name in ("ipadic", "ipadic:1"):
        assert post({"text": MARKED, "model": name}).json()["model"] == "ipadic:1"
    for name in ("other", "ipadic:2"):
        assert_error(post({"text": MARKED, "model": name}), 404, "unknown_model", name, "ipadic:1")


def test_health_and_info(service):
    assert service.client.get("/").json() == {"Status": "Healthy", "status": "alive"}
    assert service.client.head("/").status_code == 200
    for method in ("GET", "POST", "OPTIONS"):
        assert service.client.request(method, "/ping").json() == {"status": "Healthy"}
    (model,) = service.client.get("/info").json()["models"]
    assert (model["backend"], model["mecab_dictionary"], model["max_tokens"]) == ("onnxruntime", "ipadic", 64)
    assert model["verification"]["max_score_error"] < 1e-4


def test_a_wrong_route_or_method_has_the_one_error_shape(service):
    assert_error(service.client.get("/nowhere"), 404, "not_found")
    assert_error(service.client.get("/invocations"), 405, "method_not_allowed", "GET")


def test_every_openapi_example_works(service, post):
    assert service.client.get("/docs").status_code == 200
    paths = service.client.get("/openapi.json").json()["paths"]
    for route in ("/invocations", "/tokenize"):
        examples = paths[route]["post"]["requestBody"]["content"]["application/json"]["examples"]
        assert {post(example["value"], route).status_code for example in examples.values()} == {200}
