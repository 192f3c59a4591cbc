"""`anaume learn`, on a made-up scanner whose mistakes a random model cannot know."""

import json
import random
import re

import pytest

from anaume import load
from tests.support.checkpoints import SENTENCES


def scanned(text):
    """It misreads one character everywhere, another only in one context, and it misses a third."""
    return text.replace("雨", "海").replace("は、", "は狩、").replace("ます。", "ま。")


def write_pairs(path, pairs):
    path.write_text("".join(json.dumps({"text": text, "answer": answer}) + "\n" for text, answer in pairs))
    return str(path)


@pytest.fixture(scope="module")
def pairs():
    chooser = random.Random(0)
    starts, ends = (
        ["今日は", "明日は、", "東京の森は", "森に"],
        ["雨が降る。", "本を読みます。", "出かける。", "日本です。"],
    )
    lines = [chooser.choice(starts) + chooser.choice(SENTENCES)[:3] + chooser.choice(ends) for _ in range(160)]
    return [(scanned(line), line) for line in lines]


def test_a_profile_mends_what_the_scanner_gets_wrong_and_says_how_well(anaume, bundle, pairs, tmp_path):
    # One is blank, one has a heading that its answer lacks, and one is so long that it is cut at a space.
    odd = [("", "雨"), ("東北大学の研究室からのお知らせ。雨だ。", "雨だ。"), ("thc " * 41, "the " * 41)]
    data, out = write_pairs(tmp_path / "pairs.jsonl", [*pairs, *odd]), tmp_path / "scanner.json"
    done = anaume("learn", data, "--model", str(bundle("ipadic")), "--out", str(out))
    assert done.returncode == 0, done.stderr
    assert "1 record is bad" in done.stderr
    assert "Left out 1 of the sentences" in done.stderr
    assert "too few to check that the profile leaves right text alone" in done.stderr
    assert "海→雨" in done.stdout
    without, with_profile = map(float, re.search(r"Errors removed +(\S+)% +(\S+)%", done.stdout).groups())
    assert without < 50 < 90 < with_profile
    texts = ["森は、大学の雨が降る。", "日本の森は本を読みます。", "東京の森に出かける。"]
    with load(bundle("ipadic")) as model:
        assert [each.text for each in model.correct_many(map(scanned, texts), profile=out)] == texts


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda pairs: pairs[:10], "Learning needs at least 20 with a mistake"),
        (lambda pairs: [(text, "まったく別の答え") for text, _ in pairs], "Is each text beside its own answer?"),
    ],
)
def test_pairs_that_can_teach_nothing_are_refused(anaume, bundle, pairs, tmp_path, change, cause):
    data = write_pairs(tmp_path / "pairs.jsonl", change(pairs))
    done = anaume("learn", data, "--model", str(bundle("ipadic")), "--out", str(tmp_path / "scanner.json"))
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert not (tmp_path / "scanner.json").exists()


@pytest.mark.parametrize(
    ("out", "flags", "cause"),
    [("old.json", [], "Add --force"), ("pairs.jsonl", ["--force"], "the data itself"), ("no/new.json", [], "a folder")],
)
def test_no_file_is_lost_to_a_profile(anaume, bundle, pairs, tmp_path, out, flags, cause):
    data = write_pairs(tmp_path / "pairs.jsonl", pairs)
    (tmp_path / "old.json").write_text("{}")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = anaume("learn", data, "--model", str(bundle("ipadic")), "--out", str(tmp_path / out), *flags)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
