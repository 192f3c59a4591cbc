import functools

import pytest

pytest.register_assert_rewrite("tests.anaume_batch.jobs")

from tests.anaume_batch.jobs import read_lines, write_requests  # noqa: E402


@pytest.fixture(scope="session")
def model(bundle):
    return bundle("ipadic")


@pytest.fixture(scope="session")
def batch(anaume, model):
    """Runs the command to its end, and checks its exit code."""

    def run(source, output, *flags, code=0, **options):
        result = anaume("batch", source, output, "--model", model, *flags, **options)
        assert result.returncode == code, result.stderr
        assert "Traceback" not in result.stderr or "RuntimeError: injected" in result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def unbroken(batch, tmp_path_factory):
    """An input of so many records, and what a run that nothing disturbs makes of it."""

    @functools.cache
    def run(count):
        source = write_requests(tmp_path_factory.mktemp("unbroken") / "in.jsonl", count)
        batch(source, source.with_name("out.jsonl"), code=4)
        records = read_lines(source.with_name("out.jsonl"))
        assert [record["input"]["id"] for record in records] == list(range(count))
        return source, records

    return run
