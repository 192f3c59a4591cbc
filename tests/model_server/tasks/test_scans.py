"""What holds for any model's corrections without `confusions`. tests/test_real_models.py has a trained model's."""

import json
import random
import re
import unicodedata
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anaume.errors import InvalidRequest
from anaume.pieces import split_request
from anaume.settings import EngineSettings
from anaume.usage import Usage
from model_server.engine import Engine
from model_server.model import Model
from tests.support.checkpoints import SENTENCES
from tests.support.engine import ask, asking

KINDS = ["ipadic", "characters", "xlm-roberta", "roberta"]
MISREAD = str.maketrans("ーがでパプ日力", "一かてバブ目カ")
SCANS = [each.translate(MISREAD) for each in SENTENCES if not re.search("[A-Za-z]{2}", each)]
RADICALS = str.maketrans("一目長", "\u2f00\u2f6c\u2ed1")
# It makes the best edit in every place, whatever the model says, so that even a random model makes many.
EAGER = {"format_version": 1, "trust": {"constant": 5, "model": 0.1}}
STORED = Path(__file__).parents[1] / "formats/profile-1.json"


def correct(text, **more):
    return {"task": "correct", "text": text, "threshold": 0} | more


def ruled(*rules):
    """A profile that makes these edits, and no others."""
    trust = {"constant": -50, "has_rule": 60, "model": 0, "model_with_rule": 0, "model_with_long_edit": 0}
    return {"format_version": 1, "trust": trust, "rules": "\n".join("\t".join((*each, "9", "9")) for each in rules)}


def bare(text):
    return re.sub("[\\s😀]", "", unicodedata.normalize("NFKC", re.sub("\\s", "", text)).replace("\u2ed1", "長"))


@pytest.fixture(scope="module")
def answering(bundle):
    with ExitStack() as stack:
        engines = {kind: stack.enter_context(asking(bundle(kind))) for kind in KINDS}
        yield lambda request, kind="ipadic": engines[kind](request)


def laid_out(text, chooser):
    text = unicodedata.normalize("NFD", text) if chooser.random() < 0.5 else text
    text = text.translate(RADICALS) if chooser.random() < 0.5 else text
    gap, every = chooser.choice([("\n", 7), ("\r\n", 11), ("\n\n", 13), (" ", 1), (" ", 2), ("\u3000", 3), ("😀", 9)])
    if gap == "\n\n":  # Only after a line of the full width is a blank line no new paragraph.
        text = unicodedata.normalize("NFC", text)
    return gap.join(text[start : start + every] for start in range(0, len(text), every))


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_gets_the_same_corrections_however_it_is_laid_out(answering, kind):
    chooser, made = random.Random(0), 0
    for _ in range(8):
        text = "".join(chooser.sample(SCANS, 2))
        plain, *others = answering(
            [correct(each, profile=EAGER) for each in (text, *(laid_out(text, chooser) for _ in range(3)))], kind
        )
        made += len(plain["corrections"])
        for other in others:
            assert bare(other["text"]) == bare(plain["text"])
            gains = [[each["gain"] for each in answer["corrections"]] for answer in (plain, other)]
            assert gains[1] == pytest.approx(gains[0], abs=0.01)
    assert made > 8


@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_is_the_text_as_sent_with_its_corrections_and_all_its_layout(answering, kind):
    parts = [
        *"雨が降る一日目ーコヒ。、 \n\0-1a",
        "\r\n",
        "ﾃﾞ",
        "か\u3099",
        "…",
        "㈱",
        "😀",
        "[MASK]",
        "<mask>",
        "葛\U000e0100",
        "𠮷",
    ]
    made = []

    @settings(max_examples=30)
    @given(st.lists(st.sampled_from(parts), min_size=1, max_size=60).map("".join).filter(str.strip))
    def check(text):
        answer, rebuilt, done = answering(correct(text, profile=EAGER), kind), "", 0
        for each in answer["corrections"]:
            assert each["start"] >= done
            assert text[each["start"] : each["end"]] == each["original"] != each["replacement"]
            rebuilt, done = rebuilt + text[done : each["start"]] + each["replacement"], each["end"]
        assert answer["text"] == rebuilt + text[done:]
        assert re.findall("[\\s😀㈱…a1]", answer["text"]) == re.findall("[\\s😀㈱…a1]", text)
        made.append(len(answer["corrections"]))

    check()
    assert max(made) > 1


def test_a_higher_threshold_only_removes_corrections(answering):
    text = "".join(SCANS[:6])
    every = answering(correct(text, profile=EAGER))["corrections"]
    middle = sorted(each["gain"] for each in every)[len(every) // 2] + 1e-3
    fewer = answering(correct(text, profile=EAGER, threshold=middle))["corrections"]
    assert 0 < len(fewer) < len(every)
    assert [each["start"] for each in fewer] == [each["start"] for each in every if each["gain"] > middle]


@pytest.mark.parametrize(
    ("rule", "text", "corrected"),
    [
        (("", "雨", "海", ""), "今日は雨が降る。", "今日は海が降る。"),
        (("は", "雨", "海", "が"), "雨は雨が降る。", "雨は海が降る。"),
        (("␂", "雨", "海", ""), "雨は雨だ。雨が降る。", "海は雨だ。海が降る。"),
        (("会", "", "社", "␃"), "東北の株式会\n", "東北の株式会社\n"),
        (("", "雨", "", ""), "今日は 雨\nが降る。", "今日は \nが降る。"),
        (("", "雨が", "森の", ""), "今日は雨\nが降る。", "今日は森\nの降る。"),
        (("", "が", "の", ""), "今日は雨か\n\u3099降る。", "今日は雨の\n降る。"),
        (("", "バ", "パ", ""), "今日はﾊﾞﾝとバン。", "今日はﾊﾟﾝとパン。"),
        (("", "力", "カ", ""), "今日は力ﾒﾗと力メラ。", "今日はｶﾒﾗとカメラ。"),
        (("デ", "", "ー", "タ"), "今日はﾃﾞﾀだ。", "今日はﾃﾞｰﾀだ。"),
        (("t", "b", "h", "e"), "I saw tbe\nfox.", "I saw the\nfox."),
        # No rule may change a number, or a part of one character.
        (("", "0", "O", ""), "今日は10の雨。", None),
        (("", "O", "0", ""), "今日は1Oの雨。", None),
        (("", ".", "", ""), "今日は1.5の雨。", None),
        (("", "-", "ー", ""), "今日は-5の雨。", None),
        (("1", "", "日", "0"), "今日は10の雨。", None),
        (("", "月", "", ""), "今日は1月2日だ。", None),
        (("", "三", "一", ""), "今日は三日だ。", None),
        (("", "十", "日", ""), "今日は三十の雨。", None),
        (("", "株", "雨", ""), "今日は㈱の雨。", None),
        (("", "千", "干", ""), "今日は5千円だ。", None),
        (("", "月", "日", ""), "今日は5月だ。", None),
        (("", "月", "", ""), "今日は五月十日だ。", None),
        (("二", "", "の", "十"), "今日は二十の雨。", None),
        (("", "令", "今", ""), "今日は令和の雨。", None),
        # Nor an address, code, or a line break.
        (("", "雨", "海", ""), "https://a.jp/雨?a=雨、雨だ。", "https://a.jp/雨?a=雨、海だ。"),
        (("", "雨", "海", ""), "https://a.jpは雨だ。", "https://a.jpは海だ。"),
        (("", "雨", "海", ""), "`雨`は雨だ。\n```\n雨。\n```", "`雨`は海だ。\n```\n雨。\n```"),
        (("n", " ", "", "t"), "Go in\nto it, in to it.", "Go in\nto it, into it."),
        # A context ends with its item, heading or cell, and not with a wrapped line.
        (("雨", "-", "ー", ""), "- 森の雨\n- 雨\n-の森", "- 森の雨\n- 雨\nーの森"),
        (("雨", "-", "ー", ""), "東京の雨 - 今日の森", None),
        (("雨", "雨", "", ""), "雨\n# 雨\n雨\t雨★雨", None),
        (
            ("雨", "が", "の", ""),
            "今日は東京の森で雨\n\nが降る。\nabcdefghijklmnop",
            "今日は東京の森で雨\n\nの降る。\nabcdefghijklmnop",
        ),
    ],
)
def test_a_rule_makes_its_edit_in_its_context(answering, rule, text, corrected):
    assert answering(correct(text, profile=ruled(rule)))["text"] == (corrected or text)


def test_a_protected_string_is_never_changed_however_it_is_written(answering):
    profile = ruled(("", "雨", "海", ""), ("雨", "", "の", "が"))
    assert answering(correct("今日は雨\nか\u3099降る。明日も雨だ。", profile=profile, protect=["雨 が"]))["text"] == (
        "今日は雨\nか\u3099降る。明日も海だ。"
    )


@pytest.mark.parametrize(
    "text",
    [
        "The quick brown f0x jumps ovcr the lazy dog - playing.",
        "The word 日本 means Japan, and カメラ means camera.",
        "今天東京下大雨，我們一起去大學看書。",
        "오늘은 日本 東京에 갑니다.",
    ],
)
def test_other_languages_are_left_alone(answering, text):
    assert answering(correct(text, profile=EAGER))["text"] == text


def test_a_letter_with_thousands_of_marks_keeps_them(answering):
    text = "a" + ("\u0301" * 250 + "\ufe0f") * 190
    assert answering(correct(text + "は雨。", profile=ruled(("", "雨", "海", ""))))["text"] == text + "は海。"


def test_a_page_gets_the_same_corrections_whole_and_in_the_clients_pieces(answering):
    text = "が降る。今日は東京の森で雨\n\nが降るから、本を読みます。\n"
    request = correct(
        text * 13 + "が降る。今日は東京の森で雨\n\nが" + "降" * 8 + "、\n" + text, profile=ruled(("雨", "が", "の", ""))
    )
    whole, *pieces = (each["text"] for each in answering([request, *split_request(request).values()]))
    assert (len(pieces), "".join(pieces), "雨が" in bare(whole)) == (2, whole, False)


@pytest.mark.parametrize("kind", ["ipadic", "characters", "xlm-roberta"])
def test_it_reads_at_most_ten_tokens_a_character_and_twice_its_estimate(bundle, kind):
    texts = ["雨が降る", SCANS[0], "".join(SCANS[:10]), "".join(SCANS[:10]).replace("。", "")]
    engine, usages = Engine(Model.load(bundle(kind), EngineSettings()), EngineSettings()), [Usage() for _ in texts]

    async def run():
        async with engine.running():
            for text, usage in zip(texts, usages, strict=True):
                await engine.answer(correct(text, profile=EAGER), usage=usage)

    anyio.run(run)
    for text, usage in zip(texts, usages, strict=True):
        assert 5 * len(text) < usage.tokens_read <= min(10 * len(text), 2 * usage.tokens_needed)


def test_a_sentence_longer_than_the_model_reads_is_corrected_throughout(answering):
    text = "今日は東京の森で雨が降るから、本を読みます、" * 30
    assert answering(correct(text, profile=ruled(("", "雨", "海", ""))))["text"] == text.replace("雨", "海")


def test_a_stored_profile_of_format_1_still_works(answering):
    profile = json.loads(STORED.read_bytes())
    assert answering({"task": "correct", "text": "今日は海が降る。", "profile": profile})["text"] == "今日は雨が降る。"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"profile": "scanner.json"}, "'profile' must be the JSON object that 'anaume learn' wrote"),
        ({"profile": {"format_version": 2}}, "has format_version 2, and this anaume reads 1"),
        ({"profile": {"format_version": "1"}}, "damaged at 'format_version'"),
        ({"profile": {"format_version": 1, "rules": "a\tb"}}, "damaged at 'rules': line 1 is not a rule"),
        ({"profile": ruled(("", "", "a", ""))}, "line 1 is not a rule"),
        ({"profile": {"format_version": 1, "trust": {"model": float("nan")}}}, "damaged at 'trust.model'"),
        ({"profile": EAGER, "confusions": [["a", "b"]]}, "'confusions' or 'profile', not both"),
        ({"protect": "雨"}, "'protect' must be a list of strings"),
        ({"protect": ["雨", " "]}, "'protect' must be a list of strings that are not blank"),
        ({"protect": ["a"] * 10_001}, "the limit is 10,000"),
        ({"text": "雨" * 5000, "protect": ["雨" * 2500]}, "overlap too often"),
    ],
)
def test_a_bad_field_is_told_its_cause(bundle, fields, cause):
    with pytest.raises(InvalidRequest, match=cause):
        ask(bundle("ipadic"), correct("雨") | fields)
