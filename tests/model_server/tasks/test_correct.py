"""What holds for any model's corrections with `confusions`. tests/test_real_models.py has a trained model's."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.checkpoints import SENTENCES
from tests.support.engine import ask, asking
from tests.support.reference import token_scores

GROUPS = [["雨", "海", "山"], ["雨が", "町の"], ["が降", "は"], ["ー", "一"], ["a", "the"], ["aa", "A"], ["𠮷", "日"]]
PARTS = [*itertools.chain(*GROUPS), " ", "\u3000", "\r\n", "ﾃﾞ", "…", "😀", "る", "[MASK]", "e\u0301", "\u200b", "。"]


def bare(text):
    return re.sub("[\\s😀\u200b]", "", text)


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
            assert any({bare(each["original"]), bare(each["replacement"])} <= set(group) for group in GROUPS)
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


def test_an_empty_string_allows_a_deletion_and_no_insertion(bundle):
    answer = ask(bundle("bert"), correct("今日は雨雨が降る。", [["雨", ""], ["山", ""]]))
    assert {(each["original"], each["replacement"]) for each in answer["corrections"]} == {("雨", "")}


def test_a_listed_string_is_found_across_a_line_break_which_stays(bundle):
    texts = [f"今日は{one}{gap}{two}降る。" for one, two in ("雨が", "町の") for gap in ("", " \n")]
    fixed = [each["text"] for each in ask(bundle("bert"), [correct(text, [["雨が", "町の"]]) for text in texts])]
    assert fixed in (texts[:2] * 2, texts[2:] * 2)


def test_a_group_can_change_a_digit_or_a_width_unless_it_is_protected(bundle):
    texts, groups = ["雨が1日降る。", "雨が２日降る。"], [["1", "２"]]
    fixed = [each["text"] for each in ask(bundle("ipadic"), [correct(text, groups) for text in texts])]
    assert fixed in ([texts[0]] * 2, [texts[1]] * 2)
    protected = [correct(text, groups) | {"protect": ["1日", "２日"]} for text in texts]
    assert [each["text"] for each in ask(bundle("ipadic"), protected)] == texts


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
        ([["a", "b"], ["ー", " "]], "group 1 must hold strings"),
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
