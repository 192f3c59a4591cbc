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


@pytest.mark.parametrize(
    ("query", "theirs"),
    [(False, {14: 0.78466, 786: 0.82603, 1141: 0.79154}), (True, {1: 2.57289, 403: 3.3381, 588: 3.09064})],
)
def test_a_sparse_model_keeps_its_settings_and_its_table(query, theirs):
    """The figures are those of sentence-transformers, for the checkpoint that was traced."""
    answer = ask(
        Path(__file__).with_name("formats") / "1-sparse", {"task": "sparse", "text": "雨が降る", "query": query}
    )
    assert dict(zip(answer["indices"], answer["values"], strict=True)) == pytest.approx(theirs, abs=1e-4)
