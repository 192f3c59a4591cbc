import json
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from anaume.bundle.manifest import read_manifest
from anaume.files import DRAFT_PREFIX
from anaume_batch.resume import FORMAT_VERSION
from tests.anaume_batch.jobs import (
    PART_RECORDS,
    assert_same,
    job_folder,
    killed_at_change,
    patched,
    read_lines,
    read_table,
    running,
    saved_parts,
    wait_for,
)
from tests.support.cache import NEW, OLD
from tests.support.hub import local_hub


def test_a_job_killed_at_random_points_gives_what_an_unbroken_one_does(batch, model, unbroken, tmp_path):
    (source, expected), output, chooser = unbroken(6000), tmp_path / "out.jsonl", random.Random(0)
    for stop in [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL]:
        before = {part: part.stat().st_ino for part in saved_parts(output)}
        with running(source, output, "--model", model) as job:
            wait_for(job, lambda before=before: len(saved_parts(output)) > len(before))
            time.sleep(chooser.uniform(0, 0.05))  # Picks the point; nothing depends on how long it is.
            job.send_signal(stop)
            messages = job.stderr.read()
            assert job.wait() == (-stop if stop == signal.SIGKILL else 128 + stop)
        if stop != signal.SIGKILL:
            assert messages.splitlines()[1:] == [f"Stopped by {stop.name}. Run the same command to resume."]
        assert not output.exists()
        assert all(part.stat().st_ino == inode for part, inode in before.items())
    earlier = len(saved_parts(output)) * PART_RECORDS
    assert f"5,940 answered and 60 bad. Earlier runs did {earlier:,}." in batch(source, output, code=4).stderr
    assert_same(read_lines(output), expected)


def test_a_kill_between_any_two_changes_on_disk_loses_nothing(batch, unbroken, tmp_path):
    source, expected = unbroken(600)
    changes = 7  # The job, two parts, the receipt and the output appear, and the two parts go.

    def kill_and_resume(count):
        output, env = tmp_path / f"{count}.jsonl", killed_at_change(tmp_path / f"patch{count}", count)
        batch(source, output, env=env, code=-signal.SIGKILL if count <= changes else 4)
        if output.exists():
            assert_same(read_lines(output), expected)
        assert "line 8: 'mask_index'" in batch(source, output, code=4).stderr
        assert_same(read_lines(output), expected)
        assert [path.name for path in job_folder(output).iterdir()] == ["job.json"]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(kill_and_resume, range(1, changes + 2)))


@pytest.fixture(scope="module")
def half_done_once(batch, unbroken, tmp_path_factory):
    folder = tmp_path_factory.mktemp("half-done")
    shutil.copy(unbroken(600)[0], folder)
    env = killed_at_change(tmp_path_factory.mktemp("patch"), 3)
    batch(folder / "in.jsonl", folder / "out.jsonl", env=env, code=-signal.SIGKILL)
    return folder


@pytest.fixture
def half_done(half_done_once, tmp_path):
    """A job that has saved the first of its two parts, moved to a new place."""
    folder = shutil.copytree(half_done_once, tmp_path / "job")
    return folder / "in.jsonl", folder / "out.jsonl"


def test_it_will_not_resume_against_another_input_model_or_option(batch, bundle, unbroken, half_done):
    source, output = half_done
    (edited := source.with_name("edited.jsonl")).write_text(source.read_text().replace('"id": 599', '"id": 998'))
    assert "started with a different input." in batch(edited, output, code=1).stderr
    assert "different model." in batch(source, output, "--model", bundle("bert"), code=1).stderr
    assert "different --top-k." in batch(source, output, "--top-k", "3", code=1).stderr
    assert "Earlier runs did 500." in batch(source, output, code=4).stderr
    assert_same(read_lines(output), unbroken(600)[1])
    assert "written with a different input." in batch(edited, output, code=1).stderr


def test_a_job_begun_by_name_resumes_on_another_machine_after_the_hub_has_moved_on(
    batch, checkpoint, unbroken, tmp_path
):
    source, output, flags = unbroken(600)[0], tmp_path / "out.jsonl", ("--model", "owner/model", "--precision", "int8")

    def machine(name):
        return {"ANAUME_HOME": str(tmp_path / name), "HF_HUB_CACHE": str(tmp_path / name / "hub")}

    with local_hub(tmp_path / "hub") as hub:
        hub.publish("owner/model", OLD, checkpoint("bert"))
        env = hub.env | machine("first") | killed_at_change(tmp_path / "patch", 3)
        batch(source, output, *flags, env=env, code=-signal.SIGKILL)
        hub.publish("owner/model", NEW, checkpoint("electra"))
        env = hub.env | machine("second") | {"ANAUME_THREADS": "1", "ATEN_CPU_CAPABILITY": "default"}
        assert "Earlier runs did 500." in batch(source, output, *flags, env=env, code=4).stderr
    traced = tmp_path.glob("*/bundles/*/*/manifest.json")
    assert [read_manifest(path.parent).revision for path in traced] == [OLD, OLD]


def test_force_starts_over_only_if_it_must(batch, half_done, tmp_path):
    source, output = half_done
    shutil.copytree(job_folder(output), job_folder(other := tmp_path / "other.jsonl"))
    assert "Earlier runs did 500." in batch(source, output, "--force", code=4).stderr
    assert "Earlier" not in batch(source, other, "--force", "--top-k", "2", code=4).stderr
    assert {len(record["labels"]) for record in read_lines(other) if "labels" in record} == {2}


def test_drafts_that_a_killed_run_left_are_removed(batch, half_done):
    folder = job_folder(half_done[1])
    assert list(folder.glob(f"{DRAFT_PREFIX}*/*.part"))
    (folder / f"{DRAFT_PREFIX}empty").mkdir()
    (folder / "0123abcd.tmp").write_text("as earlier releases named a draft")
    assert "Earlier runs did 500." in batch(*half_done, code=4).stderr
    assert [path.name for path in folder.iterdir()] == ["job.json"]


def test_a_damaged_part_is_made_again(batch, unbroken, half_done):
    (part,) = saved_parts(half_done[1])
    part.write_bytes(part.read_bytes()[:-500])
    assert f"{part} is damaged" in batch(*half_done, code=1).stderr
    assert not half_done[1].exists()
    batch(*half_done, code=4)
    assert_same(read_lines(half_done[1]), unbroken(600)[1])


@pytest.mark.parametrize(
    ("content", "words"), [(json.dumps({"format_version": FORMAT_VERSION + 1}), "Upgrade anaume"), ("{", "damaged")]
)
def test_a_newer_or_damaged_job_file_is_refused_and_kept(batch, half_done, content, words):
    (job_folder(half_done[1]) / "job.json").write_text(content)
    assert words in batch(*half_done, code=1).stderr
    assert len(saved_parts(half_done[1])) == 1


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_job_from_an_earlier_release_resumes(batch, tmp_path, version):
    """Add a stored job for each new format version, and never make one again."""
    stored, output = Path(__file__).with_name("formats") / str(version), tmp_path / "out.csv"
    model = "--model", Path(__file__).parents[1] / "model_server/formats/1-onnx"
    shutil.copytree(stored / "job", job_folder(output))
    assert "Earlier runs did 3." in batch(stored / "in.csv.gz", output, *model, code=4).stderr
    batch(stored / "in.csv.gz", tmp_path / "fresh.csv", *model, code=4)
    for resumed, fresh in zip(read_table(output), read_table(tmp_path / "fresh.csv"), strict=True):
        for name, cell in fresh.items():
            if cell and name.startswith("score"):
                assert float(resumed[name]) == pytest.approx(float(cell), abs=1e-4)
            elif name != "error":  # Its words may change.
                assert resumed[name] == cell


def test_a_second_run_an_edit_and_a_new_file_are_all_noticed_meanwhile(batch, model, unbroken, tmp_path):
    source, output = Path(shutil.copy(unbroken(6000)[0], tmp_path)), tmp_path / "out.jsonl"
    with running(source, output, "--model", model) as job:
        wait_for(job, lambda: saved_parts(output))
        job.send_signal(signal.SIGSTOP)
        assert "Another 'anaume batch' is writing" in batch(source, output, code=1).stderr
        with source.open("a") as file:
            file.write('{"text": "[MASK]"}\n')
        job.send_signal(signal.SIGCONT)
        assert "The input changed while the job was running" in job.stderr.read()
    shutil.copy(unbroken(6000)[0], tmp_path)
    before = len(saved_parts(output))
    with running(source, output, "--model", model) as job:
        assert job.stderr.readline().startswith(f"Resuming: {before * PART_RECORDS:,} of 6,000")
        output.write_text("precious")
        assert ("--force" in job.stderr.read(), job.wait()) == (True, 1)
    assert output.read_text() == "precious"


FAULTY_BACKEND = """
import threading
from model_server.backends.onnx import OnnxBackend
run = OnnxBackend.run
def faulty(*arguments):
    if threading.current_thread().name.startswith("inference"):  # Past the self-check.
        {}
    return run(*arguments)
OnnxBackend.run = faulty
"""
FULL_DISK = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
"""


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (FAULTY_BACKEND.format("raise RuntimeError('injected')"), "The model failed"),
        (FAULTY_BACKEND.format("threading.Event().wait()"), "ANAUME_HANG_TIMEOUT"),
        (FULL_DISK, "Cannot save a part"),
    ],
    ids=["raises", "hangs", "full disk"],
)
def test_a_fault_ends_the_job_and_blames_no_record(batch, unbroken, half_done, tmp_path, fault, words):
    env = patched(tmp_path / "patch", fault) | ({"ANAUME_HANG_TIMEOUT": "0.2"} if "HANG" in words else {})
    assert words in batch(*half_done, env=env, code=1).stderr.splitlines()[-1]
    assert "Earlier runs did 500." in batch(*half_done, code=4).stderr
    assert_same(read_lines(half_done[1]), unbroken(600)[1])
