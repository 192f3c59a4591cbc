"""Blanks and targets inside words, and the spaces in `sequence`."""

import functools
from contextlib import ExitStack

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from anaume.bundle.manifest import read_manifest
from anaume.errors import InvalidRequest
from model_server.text.tokenizer import Tokenizer
from tests.support.blanks import assert_blanks_agree, whole_texts, whole_tokens
from tests.support.checkpoints import KINDS, MAX_TOKENS
from tests.support.engine import asking
from tests.support.reference import chain_rule, pipeline


@pytest.fixture(scope="module")
def engines(bundle):
    with ExitStack() as stack:
        yield functools.cache(lambda kind: stack.enter_context(asking(bundle(kind))))


@pytest.fixture(scope="module")
def tokens(bundle):
    tokenizer = functools.cache(lambda kind: Tokenizer(bundle(kind), read_manifest(bundle(kind)).tokenizer))
    return lambda kind, text: [
        {"index": index, "start": piece.start, "end": piece.end}
        for index, piece in enumerate(tokenizer(kind).split(text), 1)
    ]


@pytest.fixture(scope="module")
def blank(engines):
    return lambda kind, **request: engines(kind)([request])[0]["masks"][0]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(text=whole_texts)
@example(text="Ａ \u0316")
def test_any_token_is_the_same_blank_by_index_by_span_and_as_a_target(engines, tokens, checkpoint, kind, text):
    assume(len(tokens(kind, text)) <= MAX_TOKENS - 2)
    for token in whole_tokens(tokens(kind, text)):
        assert_blanks_agree(engines(kind), checkpoint(kind), text, token)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=50)
@given(
    left=st.sampled_from(["", "The ", "play", "東北", "雨が", "デ", "a\n", "(", "the cap"]),
    right=st.sampled_from(["", " of", "ing", "大学", "です。", "タ", "ital", "."]),
    words=st.lists(st.sampled_from(["a", "it", "zq", "の", "ー", "海", "大", "a b", "-"]), min_size=2, unique=True),
    typed=st.booleans(),
)
def test_targets_are_spelled_as_in_their_completed_texts_and_cover_the_same_part(
    blank, checkpoint, kind, left, right, words, typed
):
    tokenizer = pipeline(checkpoint(kind)).tokenizer
    completed = {word: tokenizer.tokenize(left + word + right) for word in words}
    assume(not any(tokenizer.unk_token_id in tokenizer(left + word + right)["input_ids"] for word in words))
    marked = {"text": left + words[0] + right, "span": [len(left), len(left) + len(words[0])]}
    mask = blank(kind, **({"text": f"{left}[MASK]{right}"} if typed else marked), targets=words, top_k=len(words))

    def letters(tokens):
        return "".join(tokenizer.convert_tokens_to_string(["a", *tokens]).split())

    outsides = []
    for candidate in mask["candidates"]:
        word, spelled = candidate["token_str"], tokenizer.convert_ids_to_tokens(candidate["tokens"])
        assert candidate["sequence"] == left + word + right
        whole = completed[word]
        places = [first for first in range(len(whole)) if whole[first : first + len(spelled)] == spelled]
        outsides.append({(letters(whole[:first]), letters(whole[first + len(spelled) :])) for first in places})
    assert set.intersection(*outsides)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60)
@given(text=whole_texts, ends=st.tuples(st.integers(0, 30), st.integers(1, 4)), target=whole_texts, typed=st.booleans())
def test_any_target_in_any_span_is_scored_or_refused_by_name(blank, kind, text, ends, target, typed):
    start = ends[0] % len(text)
    end = min(len(text), start + ends[1])
    request = {"text": f"{text[:start]}[MASK]{text[end:]}"} if typed else {"text": text, "span": [start, end]}
    assert len(blank(kind, **request)["candidates"]) == 5
    try:
        candidates = blank(kind, **request, targets=[target[:3].strip() or "a", "の"])["candidates"]
    except InvalidRequest as error:
        candidates = str(error)
    assert "target '" in candidates or sum(each["share"] for each in candidates) == pytest.approx(1)


@pytest.mark.parametrize(
    ("kind", "request_", "context", "spellings"),
    [
        # The text's own tokens stand, though 海 would split the word.
        ("bert", {"text": "abc", "span": [1, 2]}, "a [MASK] ##c", {"d": "##d", "海": "海", "##e": "##e"}),
        # The span cuts a token.
        ("ipadic", {"text": "東京の海", "span": [1, 2]}, "[MASK] の 海", {"京": "東京", "の": "東 の"}),
        # One target joins its neighbour, so the other is scored with that neighbour too.
        ("ipadic", {"text": "東の、海", "mask_index": 2}, "[MASK] 、 海", {"京": "東京", "の": "東 の"}),
        ("ipadic", {"text": "東[MASK]、海"}, "[MASK] 、 海", {"京": "東京", "の": "東 の"}),
        # A typed mask has no tokenization of its own inside a word.
        ("bert", {"text": "a[MASK]cd"}, "a [MASK] ##c ##d", {"b": "##b", "e": "##e"}),
        ("bert", {"text": "a[MASK]cd"}, "a [MASK] ##d", {"b": "##b ##c", "海": "海 c"}),
        # Between words it has the pipeline's, stray space token and all.
        ("xlm-roberta", {"text": "<mask>."}, "<mask> ▁ .", {"of": "▁o f", "▁o": "▁o", "c": "▁ c"}),
        ("roberta", {"text": "The <mask>."}, "The <mask> .", {"Ġcapital": "Ġcapital", " of": "Ġof", "is": "Ġis"}),
        ("roberta", {"text": "The<mask>."}, "The <mask> .", {"Ġcapital": "Ġcapital", " of": "Ġof"}),
        # A typed mask swallows a line break, which the completed text has before the word.
        ("roberta", {"text": "The\n<mask>."}, "The Ċ <mask> .", {"The": "The", "a": "a"}),
        # A named token merges with its neighbour as the other targets do.
        ("bert", {"text": "pla[MASK]ing"}, "[MASK]", {"##y": "playing", "x": "p ##l ##a ##x ##i ##n ##g"}),
        # The vocabulary's "é" is a byte, and not the letter.
        ("roberta", {"text": "<mask>"}, "<mask>", {"é": "Ã ©"}),
        # Joined to the emoji, the target would be a part of one unknown word.
        ("bert", {"text": "a🙂bc", "span": [2, 3]}, "a [UNK] [MASK] ##c", {"b": "b", "d": "d"}),
        ("bert", {"text": "ab🙂cd", "span": [2, 3]}, "a ##b [MASK] c ##d", {"海": "海"}),
    ],
)
def test_what_the_model_reads_and_scores(blank, checkpoint, kind, request_, context, spellings):
    tokenizer = pipeline(checkpoint(kind)).tokenizer
    ids = tokenizer.convert_tokens_to_ids([tokenizer.cls_token, *context.split(), tokenizer.sep_token])
    candidates = blank(kind, **request_, targets=list(spellings))["candidates"]
    found = {each["token_str"]: " ".join(tokenizer.convert_ids_to_tokens(each["tokens"])) for each in candidates}
    assert found == spellings
    for each in candidates:
        theirs = chain_rule(checkpoint(kind), ids, ids.index(tokenizer.mask_token_id), each["tokens"])
        assert each["score"] == pytest.approx(theirs, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("text", "span", "covered"),
    [
        ("東京の海", [1, 2], [0, 2]),
        ("東京の海", [1, 3], [0, 3]),
        ("海 東京 海", [1, 5], [2, 4]),
        ("海 東京", [1, 2], [1, 2]),
    ],
)
def test_without_targets_a_span_becomes_whole_tokens(blank, text, span, covered):
    mask = blank("ipadic", text=text, span=span)
    typed = blank("ipadic", text=f"{text[: covered[0]]}[MASK]{text[covered[1] :]}")
    assert [mask["start"], mask["end"]] == covered
    assert [each["sequence"] for each in mask["candidates"]] == [each["sequence"] for each in typed["candidates"]]


@pytest.mark.parametrize(
    ("kind", "text", "token", "sequence"),
    [
        ("bert", "in[MASK]", "a", "in a"),
        ("bert", "in [MASK]", "a", "in a"),
        ("bert", "in[MASK]", "##a", "ina"),
        ("bert", "in[MASK]", "1", "in 1"),
        ("bert", "in[MASK]", ".", "in."),
        ("bert", "([MASK])", "a", "(a)"),
        ("bert", "海は[MASK]です", "a", "海はaです"),
        ("bert", "AI[MASK]", "の", "AIの"),
        ("bert", "海は[MASK]km", "1", "海は1km"),
        ("ipadic", "海はLos[MASK]です", "A", "海はLos Aです"),
        ("characters", "in[MASK]s", "a", "inas"),
        ("roberta", "The<mask>.", "Ġcapital", "The capital."),
        ("roberta", "The <mask>.", "Ġcapital", "The capital."),
        ("roberta", "The,<mask>ing", "Ġcapital", "The, capitaling"),
        ("roberta", "<mask>.", "Ġcapital", "capital."),
        ("roberta", "The <mask>.", "Ġ", "The ."),
        ("roberta", "海は<mask>", "Ġcapital", "海はcapital"),
        ("xlm-roberta", "The<mask>.", "▁o", "The o."),
        ("xlm-roberta", "The <mask>f", "▁o", "The of"),
    ],
)
def test_a_words_space_appears_once_and_never_in_japanese(blank, checkpoint, kind, text, token, sequence):
    token_id = pipeline(checkpoint(kind)).tokenizer.convert_tokens_to_ids(token)
    candidates = blank(kind, text=text, top_k=1000)["candidates"]
    assert [each["sequence"] for each in candidates if each["token"] == token_id] == [sequence]


def test_a_word_in_the_place_of_punctuation_is_spaced_on_both_sides(blank):
    candidates = blank("bert", text="a,b", mask_index=2, targets=["##c"])["candidates"]
    candidates += blank("bert", text="a,b", mask_index=2, top_k=1000)["candidates"]
    assert {"ac b", "a 0 b", "a,b"} <= {each["sequence"] for each in candidates}


def test_a_typed_mask_stays_joined_to_the_letters_after_it(blank):
    for each in blank("bert", text="[MASK]s", top_k=1000)["candidates"]:
        assert each["sequence"] == each["token_str"].removeprefix("##") + "s"
