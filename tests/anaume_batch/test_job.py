"""What a job shows while it runs, and what it needs installed."""

import os
import pty
import re

import pytest

from anaume_batch.sagemaker import leave_exit_message
from tests.anaume_batch.jobs import patched, running, write_requests


def test_a_terminal_gets_a_bar_with_the_rate_and_time_left(model, tmp_path):
    screen, terminal = pty.openpty()
    arguments = write_requests(tmp_path / "in.jsonl", 6000), tmp_path / "out.jsonl", "--model", model
    with running(*arguments, stderr=terminal, env={"TERM": "xterm"}), os.fdopen(screen, "rb", 0) as shown:
        os.close(terminal)
        text = b""
        while not re.search(r"━.* [\d,]+ of 6,000 records, [\d,.]+/s, \d:\d\d:\d\d left", text.decode(errors="ignore")):
            text += shown.read(4096)  # Raises if the job ends first.


def test_a_log_gets_lines_instead(batch, unbroken, tmp_path):
    env = patched(tmp_path, "from anaume_batch import progress; progress._LOG_EVERY_SECONDS = 0")
    log = batch(unbroken(600)[0], "-", env=env, code=4).stderr
    assert re.search(r"^300 of 600 records, [\d,.]+/s, \d:\d\d:\d\d left$", log, re.MULTILINE)
    assert "\x1b" not in log


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [("s3fs", ["s3://bucket/out.csv"], "s3"), ("ray", ["-", "--ray", "auto"], "ray")],
)
def test_a_missing_extra_is_named(batch, tmp_path, missing, arguments, extra):
    env = patched(tmp_path, f"import sys; sys.modules[{missing!r}] = None")
    result = batch("-", *arguments, input="[MASK]", env=env, code=1, forked=False)
    assert f"pip install 'anaume[{extra}]'" in result.stderr


def test_the_model_images_libraries_are_enough(batch, tmp_path):
    absent = ["torch", "transformers", "onnx", "s3fs", "ray", "pandas", "aiohttp", "psutil"]
    env = patched(tmp_path, f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    batch("-", tmp_path / "out.csv", input="[MASK]", env=env, forked=False)


def test_only_a_processing_job_gets_an_exit_message_and_it_fits(tmp_path):
    leave_exit_message("done", tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "config").mkdir()
    (tmp_path / "config/processingjobconfig.json").write_text("{}")
    leave_exit_message("雨" * 1000, tmp_path)
    assert (tmp_path / "output/message").read_text("utf-8") == "雨" * 341
