"""What holds for any model's corrections. tests/test_real_models.py has those that need a trained model."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.checkpoints import SENTENCES
from tests.support.engine import ask, asking
from tests.support.reference import token_scores

GROUPS = [["雨", "海", "山"], ["雨が", "町の"], ["が降", "は"], ["ー", "一"], ["a", "the"], ["aa", "A"], ["𠮷", "日"]]
PARTS = [*itertools.chain(*GROUPS), " ", "\u3000", "\r\n", "ﾃﾞ", "…", "😀", "る", "[MASK]", "e\u0301", "\u200b", "。"]


def correct(text, groups=GROUPS, threshold=0):
    return {"task": "correct", "text": text, "confusions": groups, "threshold": threshold}


@pytest.mark.parametrize("kind", ["bert", "ipadic", "roberta", "xlm-roberta"])
def test_only_the_listed_corrections_change_the_text(bundle, kind):
    made = []

    @settings(max_examples=25)
    @given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=30).map("".join).filter(str.strip))
    def check(text):
        answer, rebuilt, done = answering(correct(text)), "", 0
        for each in answer["corrections"]:
            assert each["start"] >= done
            assert each["gain"] > 0
            assert text[each["start"] : each["end"]] == each["original"] != each["replacement"]
            assert any({each["original"], each["replacement"]} <= set(group) for group in GROUPS)
            rebuilt, done = rebuilt + text[done : each["start"]] + each["replacement"], each["end"]
        assert answer["text"] == rebuilt + text[done:]
        made.append(len(answer["corrections"]))

    with asking(bundle(kind)) as answering:
        check()
    assert max(made) > 1


@pytest.mark.parametrize(("group", "is_scaled"), [("雨海", True), ("雨の", False)])
def test_the_gain_is_the_change_in_the_scores_of_the_token_and_its_neighbours(bundle, checkpoint, group, is_scaled):
    kanji = "".join(dict.fromkeys(each for each in "".join(SENTENCES) if "一" <= each <= "龥" and each not in group))
    texts = [(kanji * 2)[:28] + each + (kanji[::-1] * 2)[:28] for each in group]
    worse, better = sorted((sum(token_scores(checkpoint("bert"), text, context=24)[27:30]), text) for text in texts)
    scale, groups = better[0] / (3 * -2.5), [list(group)]
    assert scale > 1
    gain = (better[0] - worse[0]) / (scale if is_scaled else 1)
    requests = [
        correct(worse[1], groups, gain - 0.001),
        correct(worse[1], groups, gain + 0.001),
        correct(better[1], groups),
    ]
    made, under_threshold, kept = ask(bundle("bert"), requests)
    assert (made["text"], under_threshold["text"], kept["text"]) == (better[1], worse[1], better[1])
    assert made["corrections"][0]["gain"] == pytest.approx(gain, abs=1e-3)


def test_two_replacements_that_pass_the_threshold_only_together_are_not_made(bundle):
    text, groups = "本です。本は", [["本", "日"]]
    gains = [each["gain"] for each in ask(bundle("bert"), correct(text, groups))["corrections"]]
    assert len(gains) == 2
    assert ask(bundle("bert"), correct(text, groups, (max(gains) + sum(gains)) / 2))["text"] == text


@pytest.mark.parametrize("kind", ["bert", "ipadic"])
def test_a_spelling_never_wins_for_being_unknown_or_unread(bundle, kind):
    others = ["𠮷", "\u200b", "雨𠮷"]
    requests = [correct(text, [[each, other] for each in set(text)]) for text in SENTENCES[:3] for other in others]
    assert [answer["corrections"] for answer in ask(bundle(kind), requests)] == [[]] * 9


@pytest.mark.parametrize(
    ("confusions", "cause"),
    [
        (["ー", "一"], "must be a list of one or more groups"),
        ([], "must be a list of one or more groups"),
        ([["ー", "ー"]], "group 0 needs two or more different strings"),
        ([["a", "b"], ["ー", ""]], "group 1 must hold strings"),
        ([["a", "b" * 101]], "over the limit of 100 characters"),
        ([list(map(str, range(101)))], "over the limit of 100 strings"),
        ([["a", "b" * 100]] * 500, "the limit is 50,000"),
        ([["a", "ﷺ" * 100]] * 60, "under NFKC"),
        ([["a", *map(str, range(99))]], "200,000 possible replacements"),
    ],
)
def test_bad_groups_are_told_their_cause(service, confusions, cause):
    response = service.client.post("/invocations", json=correct("a " * 3_000, confusions))
    assert (response.status_code, cause in response.json()["error"]) == (422, True), response.text
