"""Bundles written by earlier releases. Add one for each new format version, and never trace one again."""

from pathlib import Path

import pytest

from anaume.bundle.manifest import FORMAT_VERSION, read_manifest
from tests.support.engine import ask

STORED = sorted(path for path in Path(__file__).with_name("formats").iterdir() if path.is_dir())


def test_every_version_has_a_sample():
    assert {read_manifest(folder).format_version for folder in STORED} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_it_still_passes_its_self_check_and_answers(folder):
    (answer,) = ask(folder, [{"text": "雨が[MASK]"}])
    assert (answer["model"], len(answer["labels"])) == ("stored:1", 5)


def test_a_shortlist_that_takes_no_named_tokens_still_scores_targets_exactly():
    stored = Path(__file__).with_name("formats") / "1-shortlist"
    (whole,) = ask(stored, [{"text": "雨が [MASK]", "top_k": 1000}])
    last = [each for each in whole["masks"][0]["candidates"] if each["token_str"].isalnum()][-1]
    (chosen,) = ask(stored, [{"text": "雨が [MASK]", "targets": [last["token_str"]]}])
    assert chosen["masks"][0]["candidates"][0]["score"] == pytest.approx(last["score"], rel=1e-5)
