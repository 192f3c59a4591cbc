"""A job with a store, in which each record names its model."""

import pytest

from tests.anaume_batch.jobs import read_table
from tests.support.stores import make_store, spoil

TABLE = "text,Model\n雨が[MASK],ja\n雨が[MASK],ja:1\na [MASK],en\n雨が[MASK],\n雨が[MASK],fr\n"


@pytest.fixture
def store(bundle, tmp_path):
    return make_store(tmp_path / "store", {"ja/1": bundle("ipadic"), "ja/2": bundle("bert"), "en/1": bundle("roberta")})


def test_each_record_gets_the_model_that_it_names(batch, store, tmp_path):
    def run(code, default="en"):
        return batch(
            "-", tmp_path / "out.csv", "--model", store, input=TABLE, env={"ANAUME_DEFAULT_MODEL": default}, code=code
        )

    run(4)
    found = [row["anaume_model"] or row["code"] for row in read_table(tmp_path / "out.csv")]
    assert found == ["ja:2", "ja:1", "en:1", "en:1", "unknown_model"]
    assert "with a different model" in run(1, "ja").stderr
    (store / "ja/default.json").write_text('{"format_version": 1, "version": "1"}')
    assert "with a different model" in run(1).stderr


def test_no_other_version_stands_in_for_one_that_fails_to_load(batch, store):
    spoil(store / "ja/2")
    result = batch("-", "-", "--model", store, input='{"text": "[MASK]", "model": "ja"}', code=1)
    assert ("fails its self-check" in result.stderr, "ja:2 failed to load" in result.stderr, result.stdout) == (
        True,
        True,
        "",
    )
