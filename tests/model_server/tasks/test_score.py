"""The score and rank tasks, held against a brute-force computation with `transformers`."""

import json
import math

import pytest

import anaume
from anaume.bundle.manifest import read_manifest
from anaume.errors import InvalidRequest
from tests.support.checkpoints import KINDS, MAX_TOKENS, SENTENCES
from tests.support.engine import ask
from tests.support.reference import token_scores

TEXTS = ["東北大学の株式会社でデータを読む。", "A zebra jumps, playing.", "雨", "𠮷野家は…雨だ"]
LONG = "".join(SENTENCES[:8])


def score(text, **options):
    return {"task": "score", "text": text, **options}


def rank(*texts, **options):
    return {"task": "rank", "texts": list(texts), **options}


def guess(bundle):
    return -math.log(read_manifest(bundle).vocabulary_size)


def values(answer):
    return [token["log_probability"] for token in answer["tokens"]]


def unknown_chars(answer):
    return [token["end"] - token["start"] if token.get("unknown") else 0 for token in answer["tokens"]]


@pytest.mark.parametrize(("kind", "target"), [*((kind, "onnx") for kind in KINDS), ("bert", "torchscript")])
def test_each_token_equals_brute_force_by_both_methods(bundle, checkpoint, kind, target):
    # Without its voicing marks, the first text has a word that is partly unknown, which is read in parts.
    texts = [TEXTS[0].replace("でデータを", "の"), *TEXTS[1:]] if kind in ("distilbert", "electra") else TEXTS
    cases = [(text, method) for text in texts for method in ("original", "word-l2r")]
    answers = ask(bundle(kind, target), [score(text, method=method) for text, method in cases])
    for (text, method), answer in zip(cases, answers, strict=True):
        theirs = token_scores(checkpoint(kind), text, by_word=method == "word-l2r")
        counts = unknown_chars(answer)
        theirs = [value + count * guess(bundle(kind, target)) for value, count in zip(theirs, counts, strict=True)]
        assert values(answer) == pytest.approx(theirs, abs=1e-3), (text, method)
        assert answer["log_probability"] == pytest.approx(sum(values(answer)))
        length = sum(max(1, count) for count in counts)
        assert answer["perplexity"] == pytest.approx(math.exp(-answer["log_probability"] / length))
        assert not answer["truncated"]
    assert any(values(one) != pytest.approx(values(other), abs=1e-3) for one, other in (answers[:2], answers[2:4]))


def test_a_context_is_read_on_each_side(bundle, checkpoint):
    answer = ask(bundle("bert"), score(LONG, context=3, method="word-l2r"))
    assert values(answer) == pytest.approx(token_scores(checkpoint("bert"), LONG, True, 3), abs=1e-3)
    assert answer["truncated"]


def test_a_text_longer_than_the_model_reads_gets_a_full_window_for_each_token(bundle, checkpoint):
    text = "".join(each for each in LONG if "一" <= each <= "龥")  # One token each.
    answer, width = ask(bundle("bert"), score(text)), MAX_TOKENS - 2
    assert (len(answer["tokens"]), answer["truncated"]) == (len(text), True)
    for index, first in [(0, 0), (40, 40 - width // 2), (len(text) - 1, len(text) - width)]:
        theirs = token_scores(checkpoint("bert"), text[first : first + width])[index - first]
        assert values(answer)[index] == pytest.approx(theirs, abs=1e-3)


def test_characters_outside_the_vocabulary_are_marked_and_never_fail(service):
    with anaume.Client(service.url) as client:
        tokens = client.score(text := "雨𠮷が[UNK]の").tokens
        assert [text[each.start : each.end] for each in tokens if each.unknown] == ["𠮷"]
        assert [each.unknown for each in client.rank(["雨𠮷", "雨"], priors=[1e6, 0]).ranking] == [True, None]


@pytest.mark.parametrize("options", [{}, {"prefix": "a "}, {"approximate": True, "method": "word-l2r"}])
@pytest.mark.parametrize(
    "parts", [["今日は", "😀", "コーヒーを読みます。"], ["😀", "fox", "👨\u200d👩", "fox", "😀"]], ids=["kana", "latin"]
)
def test_an_unknown_character_leaves_its_neighbours_readable(bundle, parts, options):
    text, spaced = "".join(parts), " ".join(parts)
    answer, apart = ask(bundle("bert"), [score(text, **options), score(spaced, **options)])
    covered = [text[each["start"] : each["end"]] for each in answer["tokens"]]
    assert covered == [spaced[each["start"] : each["end"]] for each in apart["tokens"]]
    assert (values(answer), "😀" in covered) == (pytest.approx(values(apart), abs=1e-3), True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", ["\u200b\ufffd", "\0", "\ue000"])
def test_a_text_with_nothing_to_read_never_scores_well(bundle, kind, text):
    try:
        perplexity = ask(bundle(kind), score(text))["perplexity"]
    except InvalidRequest as error:
        assert "only characters that the model does not read" in str(error)  # noqa: PT017
    else:
        assert perplexity > 10


@pytest.mark.parametrize("text", ["雨\ufffd\ufffdが", "\ue000雨が\ue001"])
def test_a_character_that_the_tokenizer_drops_is_charged_and_marked(bundle, text):
    whole, damaged = ask(bundle("bert"), [score("雨が"), score(text)])
    assert damaged["log_probability"] == pytest.approx(whole["log_probability"] + 2 * guess(bundle("bert")), abs=1e-3)
    assert damaged["tokens"][-1]["unknown"]


def test_a_long_unknown_word_has_a_finite_perplexity(bundle):
    size = read_manifest(bundle("bert")).vocabulary_size
    assert size < ask(bundle("bert"), score("🙂" * 1_000))["perplexity"] < 2 * size


@pytest.mark.parametrize("options", [{}, {"per_token": True}, {"approximate": True, "prefix": "雨 "}])
@pytest.mark.parametrize("kind", ["bert", "ipadic", "xlm-roberta"])
def test_a_text_with_nothing_to_read_wins_only_by_its_prior(bundle, kind, options):
    for nothing in ("", " ", "\u200b", "\u200b\ufffd", "🙂", "🙂🙂🙂🙂"):
        texts = [nothing, *SENTENCES[:2]]
        plain, favoured = ask(bundle(kind), [rank(*texts, **options, priors=[prior, 0, 0]) for prior in (0, 1e4)])
        *others, last = plain["ranking"]
        assert (last["index"], last["text"], favoured["ranking"][0]["index"]) == (0, nothing, 0)
        assert all(last[field] < each[field] for each in others for field in ("total", "log_probability"))
        assert last.get("unknown", False) == bool(nothing.strip())


def test_lists_of_only_empty_texts_are_ranked_by_their_priors(service):
    response = service.client.post("/invocations", json=[rank("", "", priors=[-index, 0]) for index in range(1, 100)])
    assert {answer["ranking"][0]["index"] for answer in response.json()} == {1}


@pytest.mark.parametrize("content_type", ["application/json", "application/jsonlines"])
@pytest.mark.parametrize("prior", ["-Infinity", '"-Infinity"', '"-inf"', "-1e999"])
def test_a_prior_of_minus_infinity_comes_last_in_valid_json(service, prior, content_type):
    body = f'{{"task": "rank", "texts": ["雨", "海", "山"], "priors": [{prior}, -3.4e38, -1]}}'
    response = service.client.post("/invocations", content=body, headers={"content-type": content_type})
    ranking = json.loads(response.text, parse_constant=pytest.fail)["ranking"]
    assert ([each["index"] for each in ranking], ranking[2]["total"]) == ([2, 1, 0], None)


def test_the_client_sends_and_gets_minus_infinity(service):
    with anaume.Client(service.url) as client:
        last = client.rank(["雨", ""], priors=[-math.inf, 0]).ranking[1]
    assert (last.text, last.total) == ("雨", -math.inf)


def test_candidates_are_those_of_a_fill_in_the_same_place(service):
    with anaume.Client(service.url) as client:
        for index, token in enumerate(client.score(TEXTS[0], top_k=3).tokens, 1):
            filled = client.fill(TEXTS[0], mask_index=index, top_k=3).masks[0]
            assert (token.start, token.end) == (filled.start, filled.end)
            assert [each.token_str for each in token.candidates] == [each.token_str for each in filled.candidates]


@pytest.mark.parametrize("per_token", [False, True])
def test_a_ranking_is_by_prior_and_weighted_score(service, checkpoint, per_token):
    texts, priors = [*TEXTS[:3], "海は雨だ", TEXTS[0]], [-1.5, 3, -20, 0, -1.5]
    with anaume.Client(service.url) as client:
        ranking = client.rank(texts, priors=priors, weight=0.35, per_token=per_token).ranking
    scores = [token_scores(checkpoint("ipadic"), text) for text in texts]
    totals = [
        prior + 0.35 * sum(each) / (len(each) if per_token else 1) for prior, each in zip(priors, scores, strict=True)
    ]
    assert [each.index for each in ranking] == sorted(range(5), key=lambda index: -totals[index])
    for each in ranking:
        assert each.text == texts[each.index]
        assert (each.total, each.log_probability) == pytest.approx(
            (totals[each.index], sum(scores[each.index])), abs=1e-2
        )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"task": "scor", "text": "雨"}, "'task' must be one of fill, score, rank, correct"),
        ([score("雨"), {"task": 1}], "Array item 1: 'task' must be"),
        ({"texts": ["雨"]}, "no 'task', but its fields are those of 'rank'"),
        (score("雨", method="l2r"), "'method' should be 'original' or 'word-l2r'"),
        (score("雨", context=0), "'context' should be greater than or equal to 1"),
        (score("雨", approximate="roughly"), "'approximate' should be a valid boolean"),
        (score("雨", prefix=["海"]), "'prefix' should be a valid string"),
        (score("雨", prefix="海" * 50_001), "'prefix' has 50,001 characters"),
        (rank("雨", prefix="\ud800"), "'prefix' has a lone surrogate"),
        (score("雨", span=[0, 1]), "Unknown field 'span'"),
        ({"task": "rank", "texts": "雨"}, "'texts' must be a list"),
        (score(" "), "'text' is blank"),
        (score("\0"), "'text' has only characters that the model does not read"),
        ({"task": "rank", "texts": ["雨", "\ud800"]}, "'texts' entry 1 has a lone surrogate"),
        ({"task": "rank", "texts": ["雨" * 30_000] * 2}, "60,000 characters in all"),
        ({"task": "rank", "texts": ["雨"], "priors": [1, 2]}, "'priors' has 2 entries and 'texts' has 1"),
        ({"task": "rank", "texts": ["雨"], "priors": [True]}, "'priors' entry 0 must be a number"),
        ({"task": "rank", "texts": ["雨"], "priors": ["nan"]}, "'priors' entry 0 should be"),
        ({"task": "rank", "texts": ["雨"], "priors": ["inf"]}, "'priors' entry 0 should be"),
        ({"task": "rank", "texts": ["雨"], "weight": -math.inf}, "'weight' should be"),
        ({"task": "rank", "texts": ["雨"], "weight": 1e308}, "'weight' should be less than"),
    ],
)
def test_a_bad_request_is_told_its_cause(service, body, cause):
    response = service.client.post("/invocations", content=json.dumps(body))
    assert (response.status_code, cause in response.json()["error"]) == (422, True), response.text


def test_json_lines_mix_tasks_and_keep_a_task_field_that_is_the_callers_own(service):
    records = [
        score("雨が降る", id=1),
        {"task": "rank", "texts": ["雨", "海"], "id": 2},
        {"text": "雨が[MASK]", "task": "ticket-7", "tasks": 3, "context": "mine", "weight": 2},
        score("雨が降る", contxt=3),
    ]
    headers = {"content-type": "application/jsonlines"}
    response = service.client.post("/invocations", content="\n".join(map(json.dumps, records)), headers=headers)
    answers = [json.loads(line) for line in response.text.splitlines()]
    assert [next(iter(each)) for each in answers] == ["log_probability", "ranking", "labels", "error"]
    assert "If it means 'context'" in answers[3]["error"]
