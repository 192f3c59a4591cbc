"""The interfaces that start a process for each call."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.interfaces.base import NO_CACHE, Interface, Subject
from benchmarks.interfaces.tasks import Gist, Request, Task
from tests.support.services import ANAUME, clean_environment


def output_of(*command: object) -> bytes:
    result = subprocess.run([*map(str, command)], capture_output=True, env=clean_environment(NO_CACHE))
    if result.returncode:
        raise SystemExit(f"{command} ended with {result.returncode}:\n{result.stderr.decode()}")
    return result.stdout


def _flags(task: Task) -> list[str]:
    return [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in task.options.items()]


def _command(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    call = partial(output_of, ANAUME, task.name, "--url", subject.service.url, "--json", *_flags(task), "--")
    return [task.gist(json.loads(call(*each.get("texts") or [each["text"]]))) for each in requests]


def _job(command: list[str], subject: Subject, task: Task, requests: list[Request]) -> tuple[list[Gist], bytes]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        source.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in requests), "utf-8")
        printed = output_of(*command, source, output, "--model", subject.bundle, "--task", task.name, *_flags(task))
        return [task.gist(json.loads(line)) for line in output.read_bytes().splitlines()], printed


def _batch(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    return _job([ANAUME, "batch"], subject, task, requests)[0]


def _timed_batch(subject: Subject, task: Task, requests: list[Request]) -> tuple[list[Gist], float]:
    gists, printed = _job([sys.executable, "-m", "benchmarks.interfaces.timed_job"], subject, task, requests)
    return gists, float(printed)


INTERFACES = {
    "command": Interface(_command, sizes=["small"]),
    "batch": Interface(_batch, without_start_up=_timed_batch),
}
