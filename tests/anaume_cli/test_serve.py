import json
import os
import pty
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import typer
from typer.testing import CliRunner

from anaume_cli.main import app
from tests.support.reference import assert_error
from tests.support.services import ANAUME, free_port, serving, started, wait_until

ROOT = Path(__file__).parents[2]
REQUEST = {"text": "雨が[MASK]"}


def all_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return wait_until(lambda: not any(map(alive, processes)), 30)


def test_the_printed_curl_line_works_and_ctrl_c_leaves_nothing(checkpoint, tmp_path):
    port = free_port()
    command = [ROOT / "scripts/run.sh", ANAUME, checkpoint("bert"), "--model-port", free_port()]
    with started(command, port, {"PORT": str(port), "ANAUME_HOME": str(tmp_path)}) as service:
        line = wait_until(lambda: re.search("curl .*", service.output))[0]
        assert len(json.loads(subprocess.check_output(line, shell=True))["labels"]) == 5
        family = service.family()
        assert len(family) >= 5
        os.killpg(service.process.pid, signal.SIGINT)
        assert service.process.wait(30) == 0
        assert all_gone(family)
        assert "Traceback" not in service.output


@pytest.mark.parametrize(("model", "status", "served"), [("", 0, True), ("owner/absent", 3, False)])
def test_only_the_default_model_is_ever_substituted(tmp_path, model, status, served):
    stand_in = tmp_path / "anaume"
    stand_in.write_text('#!/bin/sh\ncase "$2" in *multilingual*) echo "$@";; *) exit 3;; esac\n')
    stand_in.chmod(0o755)
    result = subprocess.run([ROOT / "scripts/run.sh", stand_in, model], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status
    assert ("serve google-bert/bert-base-multilingual-cased" in result.stdout) == served
    assert ("Using google-bert/bert-base-multilingual-cased instead" in result.stderr) == served


def test_a_dead_model_server_gives_503_and_is_restarted_with_back_off(bundle):
    with serving(bundle("ipadic")) as service:
        for delay in ("0.5", "1"):
            wait_until(lambda: "anaume is ready" in service.output)
            (model_server,) = service.tier("model-server")
            supervisor = psutil.Process(service.process.pid)
            supervisor.suspend()  # Or the restart could win the race with the checks.
            model_server.kill()
            assert_error(service.client.post("/invocations", json=REQUEST), 503, "unavailable")
            assert (service.status("/ping"), service.status("/")) == (503, 200)
            supervisor.resume()
            service.wait_ready()
            assert f"killed by SIGKILL; restarting it in {delay} s" in service.output
            assert service.client.post("/invocations", json=REQUEST).status_code == 200


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_model_server_that_ends_before_the_supervisor_has_seen_it_answer_is_restarted(bundle, how):
    with serving(bundle("ipadic"), ready=None) as service:
        (first,) = wait_until(lambda: service.tier("model-server"))
        (supervisor := psutil.Process(service.process.pid)).suspend()
        wait_until(lambda: any(each.status == "LISTEN" for each in first.net_connections()))
        first.send_signal(how)
        all_gone([first])
        supervisor.resume()
        service.wait_ready()
        assert service.client.post("/invocations", json=REQUEST).status_code == 200


def test_it_exits_when_the_model_server_cannot_start(bundle, tmp_path):
    broken = shutil.copytree(bundle("ipadic"), tmp_path / "broken")
    os.truncate(broken / "weights.bin", 100)
    with serving(broken, ready=None) as service:
        assert service.process.wait(60) == 1
        assert "weights.bin is truncated or altered" in service.output
        assert "Traceback" not in service.output
        assert service.status("/") is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a child of its parent's death")
@pytest.mark.parametrize("victim", ["serve", "gateway"])
def test_killing_the_supervisor_or_gunicorn_leaves_nothing(bundle, victim):
    with serving(bundle("ipadic")) as service:
        family = service.family()
        service.tier(victim)[0].kill()
        assert service.process.wait(30) != 0
        assert all_gone(family)


@pytest.mark.parametrize("flag", ["--port", "--model-port"])
def test_a_taken_port_is_named(anaume, bundle, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = anaume("serve", bundle("ipadic"), "--port", free_port(), "--model-port", free_port(), flag, port)
    assert result.returncode == 1
    assert f"Cannot listen on 127.0.0.1:{port}" in result.stderr


def test_logs_on_a_terminal_are_for_people():
    ours, theirs = pty.openpty()
    with subprocess.Popen([ANAUME, "gateway", "--port", str(free_port())], stderr=theirs) as process:
        first = os.read(ours, 1000).decode()
        process.terminate()
    assert re.match(r"\d\d:\d\d:\d\d INFO +gateway +Listening on 127.0.0.1:", first)


def test_help_imports_nothing_heavy(anaume):
    result = anaume("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "model-server" in result.stdout
    assert not re.search(r"\| +(torch|numpy|fastapi|transformers|httpx)$", result.stderr, re.MULTILINE)


def test_each_commands_help_has_an_example_that_it_would_accept():
    commands = typer.main.get_command(app).commands
    assert len(commands) >= 11
    for name, command in commands.items():
        text = CliRunner().invoke(app, [name, "-h"]).output
        assert not re.search("<bool|BOOL", text)
        program, word, *arguments = shlex.split(text.partition("Example:")[2])
        assert (program, word) == ("anaume", name)
        command.make_context(name, arguments)
