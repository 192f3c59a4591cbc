"""What holds for any model's whole words. tests/test_real_models.py has what needs a trained model."""

import pytest

from anaume.errors import InvalidRequest
from tests.support.checkpoints import KINDS
from tests.support.engine import ask
from tests.support.reference import chain_rule, pipeline, probabilities

ENGLISH, JAPANESE = "A quick fox is playing today.", "東北大学の株式会社でデータを読む。"


def words(text, **options):
    return {"text": text, "whole_word": True, **options}


@pytest.mark.parametrize("kind", KINDS)
def test_candidates_are_different_words_written_into_the_text(bundle, kind):
    # The small SentencePiece vocabulary has hardly any token that can follow a space.
    text = ("駅の{}と" if kind in ("xlm-roberta", "modernbert-ja") else "The {} of ") + "東京の{}だ。"
    answer = ask(bundle(kind), words(text.format("[MASK]", "[MASK]"), top_k=8))
    for mask, template in zip(answer["masks"], [text.format("{}", "[MASK]"), text.format("[MASK]", "{}")], strict=True):
        found, scores = ([each[field] for each in mask["candidates"]] for field in ("token_str", "score"))
        assert 0 < len(found) == len(set(found)) <= 8
        assert all(word.isalnum() for word in found), found
        assert scores == sorted(scores, reverse=True)
        assert [each["sequence"] for each in mask["candidates"]] == [template.format(word) for word in found]


def test_a_score_is_that_of_the_word_and_the_tokens_beside_it(bundle, checkpoint):
    source, text = checkpoint("bert"), "駅の[MASK]を見る"
    tokenizer = pipeline(source).tokenizer
    ids = tokenizer(text)["input_ids"]
    at = ids.index(mask := tokenizer.mask_token_id)
    candidates = ask(bundle("bert"), words(text, top_k=20))["masks"][0]["candidates"]
    assert candidates
    for each in candidates:
        filled, score = [*ids[:at], *each["tokens"], *ids[at + 1 :]], chain_rule(source, ids, at, each["tokens"])
        for place in (at - 1, at + len(each["tokens"])):
            score *= float(probabilities(source, [*filled[:place], mask, *filled[place + 1 :]], place)[filled[place]])
        assert each["score"] == pytest.approx(score, rel=1e-2)


@pytest.mark.parametrize(
    ("kind", "text", "word"),
    [
        *((kind, ENGLISH, "playing") for kind in ("bert", "roberta", "ipadic")),
        ("xlm-roberta", JAPANESE, "データ"),
        ("bert", JAPANESE, "データ"),
        ("bert", JAPANESE, "株式会社"),
        ("characters", JAPANESE, "データ"),
    ],
)
def test_every_way_to_mark_the_word_gives_the_same_candidates(bundle, kind, text, word):
    start, end = text.index(word), text.index(word) + len(word)
    tokens = ask(bundle(kind), {"task": "score", "text": text})["tokens"]
    inside = [
        {"mask_index": index} for index, each in enumerate(tokens, 1) if start <= each["start"] < each["end"] <= end
    ]
    spans = [{"span": [start, end]}, *([{"span": [start + 1, end - 1]}] if word.isascii() else [])]
    typed, *others = ask(
        bundle(kind), [words(text.replace(word, "[MASK]")), *(words(text, **each) for each in inside + spans)]
    )
    assert inside
    assert typed["labels"]
    for answer in others:
        assert (answer["labels"], answer["masks"][0]["start"], answer["masks"][0]["end"]) == (
            typed["labels"],
            start,
            end,
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"joint": True}, "both 'joint' and"), ({"targets": ["a"]}, "both"), ({"top_k": 21}, "of 20")],
)
def test_what_cannot_go_with_it_is_refused(bundle, options, cause):
    with pytest.raises(InvalidRequest, match=cause):
        ask(bundle("bert"), words("[MASK]", **options))


@pytest.mark.parametrize("kind", KINDS)
def test_any_token_can_be_the_blank(bundle, kind):
    text = " The  capital, "
    count = len(ask(bundle(kind), {"task": "score", "text": text})["tokens"])
    for answer in ask(bundle(kind), [words(text, mask_index=index + 1, top_k=1) for index in range(count)]):
        assert 0 <= answer["masks"][0]["start"] <= answer["masks"][0]["end"] <= len(text)


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta", "roberta"])
@pytest.mark.parametrize(
    "text",
    ["朝ごはんにはりんごとみかんをたべました。", "東北大学株式会社の海", "データ" * 5, "quickfox" * 4],
    ids=["hiragana", "kanji", "katakana", "latin"],
)
def test_a_run_that_is_too_long_for_a_word_is_not_hidden_whole(bundle, kind, text):
    tokens = ask(bundle(kind), {"task": "score", "text": text})["tokens"]
    spans = {index: (each["start"], each["end"]) for index, each in enumerate(tokens, 1) if each["start"] < each["end"]}
    answers = ask(bundle(kind), [words(text, mask_index=index, top_k=1) for index in spans])
    assert len(spans) > 3
    assert [(each["masks"][0]["start"], each["masks"][0]["end"]) for each in answers] == list(spans.values())
