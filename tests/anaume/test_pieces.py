"""`correct` on texts of any length, through the clients."""

import json
import re
import unicodedata

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anaume
from anaume import limits
from anaume.pieces import split_request

URL = "http://service.test"
SENTENCE = "コ一ヒーを飲みながら、\r\n新聞を読んだ。"


def pieces_of(text, **fields):
    return {start: each["text"] for start, each in split_request({"task": "correct", "text": text, **fields}).items()}


@pytest.fixture
def bodies(respx_mock):
    """What a service was sent. It turns each 一 into ー, deletes each ・ and puts 。 after each 終."""
    found = []

    def correct(request):
        if "悪" in (text := request["text"]):
            return {"error": "It is bad.", "code": "invalid_request", "request_id": ""}
        edits = {"一": "ー", "・": "", "": "。"}
        made = [
            {"start": m.start(), "end": m.end(), "original": m[0], "replacement": edits[m[0]], "gain": 9}
            for m in re.finditer("一|・|(?<=終)", text)
        ]
        return {"text": re.sub("一|・|(?<=終)", lambda m: edits[m[0]], text), "corrections": made, "model": "m:1"}

    def answer(request):
        found.append(request.content)
        content = json.loads(request.content)
        return httpx.Response(200, json=[*map(correct, content)] if isinstance(content, list) else correct(content))

    respx_mock.post(f"{URL}/invocations").mock(side_effect=answer)
    return found


RUNS = st.lists(st.sampled_from([*"あ。、 \n\ra.", "か\u3099", "か\n\u3099"]), min_size=1, max_size=4).map("".join)


@given(st.lists(st.tuples(RUNS, st.integers(1, 500)), max_size=6))
def test_the_pieces_are_short_and_leave_out_only_blank_space(runs):
    text = "あ" + "".join(run * count for run, count in runs)
    done = 0
    for start, piece in pieces_of(text).items():
        assert (start >= done, text[done:start].strip(), text[start : start + len(piece)]) == (True, "", piece)
        assert 0 < len(piece.strip()) <= len(piece) <= 800
        assert not unicodedata.combining(piece.strip()[0])
        done = start + len(piece)
    assert not text[done:].strip()


@pytest.mark.parametrize(
    "unit",
    [
        "雨が、\n\n降る。",
        "彼は「雨だ。」\n",
        "あ、" * 340 + "！",
        "見出し\r\n一行目\r\n \r\n",
        "It rained, and\nthen it snowed. ",
        "雨が降り、",
        "か\u3099",
        "ｶ\nﾞ",
        "👩\u200d👩\u200d👧",
    ],
)
def test_a_text_is_cut_at_its_best_places(unit):
    pieces = pieces_of(unit * (3000 // len(unit))).values()
    assert (len(pieces) > 2, {piece.replace(unit, "") for piece in pieces}) == (True, {""})


@pytest.mark.parametrize("written", ["モーニング娘。バンド", "モーニング 娘 。\n\nハ\u3099ンド"])
def test_a_protected_string_is_never_cut(written):
    text = f"{written}と" * 200
    assert "。" in pieces_of(text)[0][-4:]
    pieces = pieces_of(text, protect=["モーニング娘。バンド", 7]).values()
    assert (len(pieces) > 2, sum(piece.count(written) for piece in pieces)) == (True, 200)


@pytest.mark.anyio
async def test_a_text_over_the_limit_gets_one_answer_with_its_own_offsets(bodies):
    text = "😀" + SENTENCE * 3000 + " " * 60_000 + "雨・が終"
    async with anaume.AsyncClient(URL) as client:
        answer = await client.correct(text)
    assert answer == anaume.Client(URL).correct(text)
    assert (answer.text, answer.model) == (text.replace("一", "ー").replace("・", "") + "。", "m:1")
    assert [text[each.start : each.end] for each in answer.corrections] == ["一"] * 3000 + ["・", ""]
    assert answer.corrections[-1].start == len(text)


def test_many_texts_keep_their_places_and_a_bad_piece_fails_only_its_text(bodies):
    texts, client = [SENTENCE * 90, SENTENCE * 50 + "悪" + SENTENCE * 50, "一", " " * 900 + "一"], anaume.Client(URL)
    first, bad, short, late = client.correct_many(texts, return_errors=True)
    assert (len(first.corrections), short.text, late.corrections[0].start) == (90, "ー", 900)
    assert str(bad) == "In the piece that starts at character 800: It is bad."
    with pytest.raises(anaume.ServiceError, match=r"^Array item 1: In the piece") as raised:
        client.correct_many(texts)
    assert raised.value.answers == [first]
    with pytest.raises(anaume.ServiceError, match=r"^In the piece"):
        client.correct(texts[1])


def test_a_profile_goes_with_each_piece_within_the_limit_on_a_body(bodies, tmp_path):
    profile, client = {"format_version": 1, "rules": "\n".join(["コ\t一\tー\tヒ\t1\t2"] * 9000)}, anaume.Client(URL)
    (path := tmp_path / "scanner.json").write_text(json.dumps(profile))
    assert [each.text for each in client.correct_many(["一"] * 120, profile=path)] == ["ー"] * 120
    assert limits.MAX_BODY_BYTES / 8 < max(map(len, bodies)) < limits.MAX_BODY_BYTES
    for each in (profile, str(path)):
        client.correct(SENTENCE * 50, profile=each, protect=("新聞",))
        assert all((sent["profile"], sent["protect"]) == (profile, ["新聞"]) for sent in json.loads(bodies[-1]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read the profile"),
        ("{", "is not JSON"),
        ("[]", "anaume learn"),
        ('{"format_version": 9}', "upgrade"),
    ],
)
def test_a_file_that_is_no_profile_is_named(tmp_path, content, words):
    if content:
        (tmp_path / "scanner.json").write_text(content)
    with pytest.raises(anaume.ServiceError, match=words) as raised:
        anaume.Client(URL).correct("雨", profile=tmp_path / "scanner.json")
    assert "scanner.json" in str(raised.value)
