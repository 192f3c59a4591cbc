"""Real processes that start at once, as forks of one that has imported everything.

Importing takes a server over a second, and a trace about eight. A test of what gets imported, of a process's size or of
the supervisor needs a new interpreter, which `services.py` and `forked=False` start.
"""

import functools
import gc
import multiprocessing.forkserver
import multiprocessing.util
import os
import resource
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from unittest.mock import patch

from tests.support.services import ANAUME, Service, clean_environment, free_port

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *["anaume_cli.main", "anaume_batch.job", "model_server.server", "web_server.server", "tracing.trace"],
        *["transformers.models.bert.modeling_bert", "transformers.models.auto.modeling_auto", "transformers.pipelines"],
        *["pytest", __name__],
    ]
)
# Both are settled now, or they would be those of whichever test forks first.
_FIRST_ENVIRONMENT = clean_environment()
multiprocessing.util.get_temp_dir()
# Python, torch and the Hub's client read these when they start, which is too early for a fork.
_READ_AT_START = ("ATEN_", "HF_", "LANG", "LC_", "OMP_", "PYTHON")
# Starting a process polls all the others, and an exit status can be read only once.
_LOCK = threading.Lock()


def _become(command, env, cwd, streams, limits):
    gc.freeze()  # Or each full collection would copy all that is shared with the parent.
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0)
    for limit, value in limits.items():
        sys.dont_write_bytecode = True  # Under a limit on file size, Python leaves cut .pyc files.
        resource.setrlimit(limit, (value, value))
    is_script = command[:2] == [sys.executable, "-c"]
    sys.argv = ["-c", *command[3:]] if is_script else command
    sys.path[:0] = folders = [folder for folder in env.get("PYTHONPATH", "").split(os.pathsep) if folder]
    for file in filter(Path.exists, (Path(folder, "sitecustomize.py") for folder in folders)):
        exec(file.read_text(), {"__name__": "sitecustomize"})
    if is_script:
        exec(command[2], {"__name__": "__main__"})
    else:
        runpy.run_path(command[0], run_name="__main__")


@functools.cache
def _start_parent():
    with patch.dict(os.environ, _FIRST_ENVIRONMENT, clear=True):
        multiprocessing.forkserver.ensure_running()


class Fork:
    """Like `subprocess.Popen`, for `anaume` or `python -c`. `streams` are three open files."""

    def __init__(self, command, streams, env=None, cwd=None, limits=None):
        self.args = [str(part) for part in command]
        streams = [Connection(os.dup(file.fileno())) for file in streams]  # Only these carry a descriptor across.
        with _LOCK:
            _start_parent()
            arguments = self.args, clean_environment(env), cwd or Path.cwd(), streams, limits or {}
            self._process = _CONTEXT.Process(target=_become, args=arguments)
            self._process.start()
        for stream in streams:
            stream.close()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(command, env=None, input="", cwd=None, limits=None, forked=True, pass_fds=()):
    """Like `subprocess.run`, with pipes that carry text. `limits` maps a resource to its limit."""
    if not forked or pass_fds or any(name.startswith(_READ_AT_START) for name in set(env or {}) - {"PYTHONPATH"}):
        assert not limits
        options = {"env": clean_environment(env), "input": input, "cwd": cwd, "pass_fds": pass_fds, "timeout": 600}
        return subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    (stdin, given), (printed, stdout), (messages, stderr) = _pipe(), _pipe(), _pipe()
    with stdin, stdout, stderr:
        process = Fork(command, [stdin, stdout, stderr], env, cwd, limits)

    def give():
        with suppress(BrokenPipeError), given:
            given.write(input)

    with printed, messages, ThreadPoolExecutor(3) as pool:
        writing, *outputs = map(pool.submit, [give, printed.read, messages.read])
        try:
            code = process.wait(600)
        finally:
            process.kill()
    writing.result()
    return subprocess.CompletedProcess(process.args, code, *(output.result() for output in outputs))


def _pipe():
    return map(os.fdopen, os.pipe(), "rw")


class _Tier(Service):
    def launch(self, command, log, env):
        with Path(os.devnull).open() as nothing, log.open("a") as output:
            return Fork(command, [nothing, output, output], env)


@contextmanager
def tier(arguments, port, env=None, ready="/ping", log=None):
    """`anaume model-server` or `anaume gateway`. It is killed at the end, unless the test has stopped it."""
    with tempfile.TemporaryDirectory() as folder:
        service = _Tier([ANAUME, *arguments, "--port", port], port, log or Path(folder, "output"), env)
        try:
            if ready:
                service.wait_ready(ready)
            yield service
        finally:
            service.kill()


def gateway_to(endpoint, ready="/ping", log=None, **env):
    return tier(["gateway"], free_port(), {"ENDPOINT_URL": endpoint, **env}, ready, log)


@contextmanager
def both_tiers(models, **env):
    """A gateway and its `model_server`, with one log, as `anaume serve` runs them but with no supervisor."""
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "output")
        model_server = stack.enter_context(tier(["model-server", models], free_port(), env, "/", log))
        gateway = stack.enter_context(gateway_to(f"{model_server.url}/inferences", log=log, **env))
        gateway.model_server = model_server
        yield gateway
