"""On a real Ray cluster on loopback: a head that runs no model, and two workers."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.anaume_batch.jobs import PART_RECORDS, assert_same, read_lines, running, saved_parts, wait_for
from tests.support.services import free_port, started, wait_until


def family(process):
    return [process, *process.children(recursive=True)]


def kill(root):
    for process in family(root):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def has_engine(worker):
    """Whether one of the node's processes has loaded the model, and with it MeCab's dictionary."""
    for process in family(worker):
        with suppress(psutil.Error):
            if any("ipadic" in mapped.path for mapped in process.memory_maps()):
                return True
    return False


@pytest.fixture(scope="module")
def cluster():
    # Not under pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file, the head asks the clouds' metadata services where it is, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # Or the head reports that they are off.
            # Otherwise Ray trades 127.0.0.1 for the address that would reach a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with started([sys.executable, Path(__file__).with_name("ray_cluster.py")], 0, env, ready=None) as nodes:
            wait_until(lambda: re.search("Started .*\n", nodes.output) or nodes.process.poll() is not None, 120)
            assert nodes.process.poll() is None, nodes.output
            found = json.loads(re.search("Started (.*)", nodes.output)[1])
            assert found["address"].startswith("127.0.0.1:")
            workers = [psutil.Process(pid) for pid in found["raylets"]]
            yield SimpleNamespace(flag=("--ray", found["address"]), env=env, workers=workers)
            kill(psutil.Process(nodes.process.pid))


@pytest.mark.large
def test_pages_come_out_as_they_do_on_one_machine(batch, cluster, tmp_path):
    (source := tmp_path / "in").mkdir()
    for number, encoding in enumerate(["utf-8", "utf-16", "utf-8-sig"]):
        (source / f"{number}.txt").write_bytes(("雨が\r\n山。雨が海。" * (100 + number)).encode(encoding))
    (source / "blank.txt").write_bytes(b"\f")
    flags = "--task", "correct", "--confusion", "山|海", "--threshold", "0"
    batch(source, tmp_path / "here", *flags)
    batch(source, tmp_path / "there", *flags, *cluster.flag, env=cluster.env, forked=False)
    read, here, there = (
        {page.name: page.read_bytes() for page in (tmp_path / each).iterdir()} for each in ("in", "here", "there")
    )
    assert there == here != read


@pytest.mark.large
def test_a_job_outlives_its_driver_and_a_worker(cluster, model, unbroken, tmp_path):
    (source, expected), output = unbroken(12_000), tmp_path / "out.jsonl"
    arguments = source, output, "--model", model, *cluster.flag
    with running(*arguments, env=cluster.env) as job:
        wait_for(job, lambda: saved_parts(output))
        job.send_signal(signal.SIGTERM)
        assert (job.stderr.read().endswith("to resume.\n"), job.wait()) == (True, 128 + signal.SIGTERM)
    earlier = len(saved_parts(output))
    wait_until(lambda: not any(has_engine(worker) for worker in cluster.workers))
    with running(*arguments, env=cluster.env, stdout=subprocess.PIPE) as job:
        wait_for(job, lambda: all(has_engine(worker) for worker in cluster.workers))
        loaded = len(saved_parts(output))
        wait_for(job, lambda: len(saved_parts(output)) > loaded + 4)
        kill(cluster.workers[1])
        assert not output.exists()
        printed, messages = job.communicate(timeout=180)
        assert (job.returncode, printed) == (4, ""), messages
    assert f"Earlier runs did {earlier * PART_RECORDS:,}." in messages
    assert_same(read_lines(output), expected)


@pytest.mark.large
def test_a_workers_failure_is_told_plainly(batch, cluster, model, tmp_path):
    for file in model.iterdir():
        if file.name != "weights.bin":
            os.link(file, tmp_path / file.name)
    result = batch("-", "-", "--model", tmp_path, *cluster.flag, input="[MASK]", env=cluster.env, code=1)
    assert f"Error: On the Ray node 127.0.0.1: {tmp_path}/weights.bin cannot be read" in result.stderr


def test_an_address_with_no_cluster_is_refused_at_once(batch):
    assert (
        "No Ray cluster answers" in batch("-", "-", "--ray", f"127.0.0.1:{free_port()}", input="[MASK]", code=1).stderr
    )


@pytest.mark.large
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a machine without a GPU")
def test_an_actor_asks_for_its_own_gpu_whatever_the_devices_number(anaume, cluster, bundle):
    arguments = "batch", "-", "-", "--model", bundle("bert", "torchscript"), *cluster.flag
    result = anaume(*arguments, input="[MASK]", env=cluster.env | {"ANAUME_DEVICE": "cuda:1"}, forked=False)
    assert "On the Ray node 127.0.0.1: The device is set to cuda, but torch" in result.stderr
