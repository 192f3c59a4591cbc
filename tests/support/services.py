"""Real server processes on loopback, for tests and benchmarks."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import httpx
import psutil

T = TypeVar("T")

ANAUME = str(Path(sys.executable).with_name("anaume"))
_OWN_SETTINGS = ("ANAUME_", "OTEL_", "ENDPOINT_URL", "HOST", "PORT", "LOG_LEVEL", "NUM_WORKER", "SAGEMAKER_")
_PORTS = range(20_000, 32_768)  # Above those of Ray's workers, and below those that Linux chooses.
_given_ports: set[int] = set()


def free_port() -> int:
    """Nothing holds the port until its server starts, so it is one that neither Linux nor another worker gives out."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = _PORTS[worker :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]
    while True:
        if (port := random.SystemRandom().choice(ports)) not in _given_ports:
            with suppress(OSError), socket.socket() as sock:
                sock.bind(("127.0.0.1", port))
                _given_ports.add(port)
                return port


def wait_until(condition: Callable[[], T | None], seconds: float = 60) -> T:
    """For a change in another process, which offers no event to wait on."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"Still waiting after {seconds:g} s for {condition.__qualname__}")
        time.sleep(0.02)
    return value


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OWN_SETTINGS)}
    inherited |= {name: os.environ[name] for name in ["ANAUME_HOME"] if name in os.environ}
    return inherited | dict(extra or {})


class Service:
    def __init__(self, command: Sequence[object], port: int, log: Path, env: Mapping[str, str] | None) -> None:
        self.port, self.url, self._log = port, f"http://127.0.0.1:{port}", log
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False, verify=False)
        self.started, self.seconds_to_ready = time.monotonic(), 0.0
        self.process = self.launch(command, log, env)

    def launch(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
        with log.open("wb") as output:
            return subprocess.Popen(
                [str(part) for part in command],
                env=clean_environment(env),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def status(self, route: str) -> int | None:
        """None while nothing listens."""
        with suppress(httpx.TransportError):
            return self.client.get(route).status_code
        return None

    def wait_ready(self, route: str = "/ping") -> None:
        wait_until(lambda: self.process.poll() is not None or self.status(route) == 200, 600)
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.process.args!r} ended before it was ready:\n{self.output}")
        self.seconds_to_ready = time.monotonic() - self.started

    def family(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            return [root, *root.children(recursive=True)]
        return []

    def tier(self, command: str) -> list[psutil.Process]:
        """The processes of `anaume COMMAND`, parents first."""
        return [process for process in self.family() if command in _arguments(process)]

    def stop(self) -> None:
        self.client.close()
        family = self.family()
        self.process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(35)
        self._kill(family)

    def kill(self) -> None:
        """Saves the second for which each tier idles when it drains. A killed gateway cannot remove its own folder."""
        self.client.close()
        family = self.family()
        files = [Path(file) for process in family for file in _open_files(process)]
        self._kill(family)
        for folder in {file.parent for file in files if file.match("/dev/shm/anaume-*/*")}:
            shutil.rmtree(folder, ignore_errors=True)

    def _kill(self, family: list[psutil.Process]) -> None:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


def _open_files(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return [file.path for file in process.open_files()]
    return []


def _arguments(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return process.cmdline()
    return []


@contextmanager
def started(
    command: Sequence[object], port: int, env: Mapping[str, str] | None = None, ready: str | None = "/ping"
) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as folder:
        service = Service(command, port, Path(folder) / "output", env)
        try:
            if ready:
                service.wait_ready(ready)
            yield service
        finally:
            service.stop()


@contextmanager
def serving(bundle: Path, *flags: object, ready: str | None = "/ping", **env: str) -> Iterator[Service]:
    """Both tiers, as `anaume serve` runs them."""
    port = free_port()
    command = [ANAUME, "serve", bundle, "--port", port, "--model-port", free_port(), *flags]
    with started(command, port, env, ready) as service:
        yield service
        service.kill()


@contextmanager
def gateway_to(endpoint: str, ready: str = "/ping", **env: str) -> Iterator[Service]:
    port = free_port()
    with started([ANAUME, "gateway", "--port", port], port, {"ENDPOINT_URL": endpoint, **env}, ready) as service:
        yield service
        service.kill()
