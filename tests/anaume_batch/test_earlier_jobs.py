"""Jobs that earlier releases saved, as formats/RELEASE holds them. Add samples, and never make one again."""

import json
import shutil
from pathlib import Path

import openpyxl
import pytest

from anaume.settings import StoreSettings
from anaume_batch.errors import BatchError
from anaume_batch.job import model_to_resume, run_job
from anaume_batch.options import Options
from tests.anaume_batch.jobs import job_folder, read_lines, read_table, saved_parts
from tests.support.cache import NEW, OLD, OLD_WORDS, quick_cache
from tests.support.stores import make_store
from tracing.cache import servable
from tracing.options import TraceOptions

FORMATS, BUNDLES = Path(__file__).with_name("formats"), Path(__file__).parents[1] / "model_server/formats"
AGAIN = "Answering 1 of the saved parts again"


@pytest.fixture
def restore(tmp_path):
    def copy(name, suffix, release="0.2.0"):
        folder = shutil.copytree(FORMATS / release / name, tmp_path / "work")
        (folder / "job").rename(job_folder(output := folder / f"out.{suffix}"))
        return next(folder.glob("in.*")), output

    return copy


def run(source, output, task="fill", model=BUNDLES / "1-onnx", force=False, **flags):
    defaults = ({"top_k": 5} if task == "fill" else {}) | flags
    options = Options(None, None, "texts" if task == "rank" else "text", task, defaults)
    return run_job(str(source), str(output), model, options, StoreSettings(), force, None)


def contents(output):
    """With figures rounded, since their last digits depend on the CPU."""

    def rounded(value):
        if isinstance(value, dict | list | tuple):
            return [*map(rounded, value.items() if isinstance(value, dict) else value)]
        try:
            return pytest.approx(float(value), rel=1e-3)
        except (TypeError, ValueError):
            return value

    if output.suffix == ".xlsx":
        return rounded(list(openpyxl.load_workbook(output).active.values))
    return rounded(read_table(output) if output.suffix == ".csv" else read_lines(output))


@pytest.mark.parametrize(
    ("name", "suffix", "task", "is_kept"),
    [
        ("store", "csv", "fill", True),
        ("workbook", "csv", "fill", True),
        ("score", "csv", "score", True),
        ("rank", "xlsx", "rank", True),
        ("workbook-rounded", "csv", "fill", False),
        ("parquet-index", "jsonl", "fill", False),
        ("infinity", "jsonl", "fill", False),
        ("cut", "csv", "fill", False),
        ("cut-workbook", "xlsx", "fill", False),
        ("score-unknown", "csv", "score", False),
        ("score-dropped", "jsonl", "score", False),
        ("rank-table", "csv", "rank", False),
        ("rank-unknown", "jsonl", "rank", False),
        ("rank-empty", "jsonl", "rank", False),
        ("rank-prior", "jsonl", "rank", False),
    ],
)
def test_it_goes_on_and_ends_as_a_new_job_would(restore, tmp_path, capfd, name, suffix, task, is_kept):
    (source, output), model = restore(name, suffix), BUNDLES / "1-onnx"
    if name == "store":
        model = make_store(tmp_path / "store", {"m/1": model, "m/2": BUNDLES / "1-shortlist"})
    resumed = run(source, output, task, model)
    assert (resumed.earlier, capfd.readouterr().err.count(AGAIN)) == ((resumed.records, 0) if is_kept else (0, 1))
    fresh = run(source, tmp_path / output.name, task, model)
    assert (contents(output), resumed.errors.bad) == (contents(tmp_path / output.name), fresh.errors.bad)
    assert run(source, output, task, model).earlier == resumed.records


def test_whole_words_from_the_unpruned_search_are_not_mixed_with_new_ones(restore, tmp_path, capfd):
    source, output = restore("whole-word", "jsonl")
    for each in (output, fresh := tmp_path / output.name):
        run(source, each, whole_word=True)
    assert (contents(output), capfd.readouterr().err.count(AGAIN)) == (contents(fresh), 1)


def test_corrections_from_the_table_of_look_alikes_are_not_mixed_with_new_ones(restore, tmp_path, capfd):
    source, output = restore("correct", "csv", "0.3.0")
    with pytest.raises(BatchError, match="different --threshold"):
        run(source, output, "correct", threshold=1)
    earlier = [run(source, each, "correct").earlier for each in (output, tmp_path / output.name)]
    assert (earlier, capfd.readouterr().err.count(AGAIN)) == ([0, 0], 1)
    assert contents(output) == contents(tmp_path / output.name)


def test_a_finished_correct_job_keeps_its_output(restore):
    source, output = restore("finished-correct", "csv", "0.3.0")
    before = output.read_bytes()
    assert (run(source, output, "correct").earlier, output.read_bytes()) == (1, before)


def test_another_model_or_input_is_still_refused_and_loses_nothing(restore):
    source, output = restore("score", "csv")
    with pytest.raises(BatchError, match="started with a different model"):
        run(source, output, "score", BUNDLES / "1-shortlist")
    source.write_text("雨が山。\n")
    with pytest.raises(BatchError, match="started with a different input"):
        run(source, output, "score")
    assert len(saved_parts(output)) == 1


def test_a_changed_workbook_gets_none_of_the_saved_answers(restore):
    source, output = restore("workbook", "csv")
    book = openpyxl.load_workbook(source)
    book.active["B2"] = "海が[MASK]。"
    book.save(source)
    assert (run(source, output).earlier, read_table(output)[0]["sequence"][0]) == (0, "海")


def test_a_finished_job_is_still_finished(restore):
    source, output = restore("finished-rank", "csv")
    before = output.read_bytes()
    assert (run(source, output, "rank").earlier, output.read_bytes()) == (1, before)


def test_a_finished_job_whose_input_now_reads_otherwise_is_replaced_only_if_asked(restore):
    source, output = restore("finished-workbook", "csv")
    with pytest.raises(BatchError, match="is complete, but cannot be matched"):
        run(source, output)
    assert read_table(output)[0]["amount"] == "1,235"
    run(source, output, force=True)
    assert read_table(output)[0]["amount"] == "1234.5678"


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_it_resumes_by_name_after_the_cache_has_moved_on(restore, checkpoint, tmp_path, release):
    """0.2.0's needs its bundle. A later one needs only that fingerprints are still made in the same way."""
    source, output = restore("by-name", "csv", release)
    saved = saved_parts(output)[0].read_bytes().partition(b"\n")[2]
    with quick_cache(tmp_path) as cache:
        cache.as_left_by_0_2_0()
        for name, commit in [("model", OLD), ("model", NEW), ("words", OLD_WORDS)]:
            cache.publish(f"owner/{name}", commit, checkpoint("bert"))
        with servable("owner/model", TraceOptions(tokenizer="owner/words", replace=True), "cpu") as newest:
            assert json.loads((newest / "manifest.json").read_text())["revision"] == NEW
        options = TraceOptions(tokenizer="owner/words")
        with servable("owner/model", options, "cpu", model_to_resume(str(output))) as bundle:
            assert run(source, output, model=bundle).earlier == 1
    assert output.read_bytes().endswith(saved)
