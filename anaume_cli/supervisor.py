"""`anaume serve`: starts both tiers, replaces a dead or frozen model server, and stops them in order."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from anaume.errors import AnaumeError
from anaume.http.listen import address, bind
from anaume.logs import configure_logging
from anaume.settings import GatewaySettings, ModelServerSettings, load_settings
from anaume_cli.watchdog import Watchdog
from model_server.registry.routing import SUPERVISED, RoutingFile

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_MODEL_PORT = 8000
_TICK = 0.05
_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0
_STABLE_SECONDS = 60
_PROBE_SECONDS = 1
_MAX_FAILED_RESTARTS = 5
_PR_SET_PDEATHSIG = 1


class _Tier:
    """A child in a session of its own, so that Ctrl-C reaches the supervisor alone."""

    def __init__(self, command: list[str], host: str, port: int, environment: dict[str, str]) -> None:
        reachable = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(host, host)
        self.url = f"http://{address(reachable, port)}"
        self.started, self.was_ready = time.monotonic(), False
        # Not "-m", which would import any ./tracing or ./model_server in the working folder.
        launcher = "import sys; sys.path[:] = filter(None, sys.path); from anaume_cli.main import main; main()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", launcher, *command[:1], "--host", host, "--port", str(port), *command[1:]],
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=_stop_with_parent,
        )

    def answers(self, client: httpx.Client, route: str) -> bool:
        with suppress(httpx.TransportError):
            return client.get(self.url + route).status_code == 200
        return False

    def kill(self) -> None:
        """The whole group: Gunicorn's workers can outlive their master."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def _stop_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class _Supervisor:
    def __init__(self, models: Path, settings: GatewaySettings, model_port: int) -> None:
        self._models, self._settings, self._model_port = models, settings, model_port
        self._signals: list[int] = []
        for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if stop != signal.SIGHUP or signal.getsignal(stop) != signal.SIG_IGN:  # Honour nohup.
                signal.signal(stop, lambda number, _: self._signals.append(number))
        model_settings = load_settings(ModelServerSettings, port=model_port)
        self._hang_timeout, self._routing_file = model_settings.hang_timeout, RoutingFile(models, model_settings)
        self._follows_crash = self._routing_file.exists()
        self._start_model_server()
        endpoint = {"ENDPOINT_URL": f"{self._model.url}/inferences"}
        self._gateway = _Tier(["gateway"], settings.host, settings.port, endpoint)
        self._delay, self._failed_restarts, self._ever_started = _FIRST_DELAY, 0, False

    def watch(self, client: httpx.Client) -> None:
        while not self._signals:
            if (code := self._gateway.process.poll()) is not None:
                raise AnaumeError(f"The gateway {_ending(code)}.")
            if (code := self._model.process.poll()) is not None:
                self._restart_model_server(code)
            else:
                self._check_model_server(client)
            if self._model.was_ready and not self._gateway.was_ready and self._gateway.answers(client, "/ping"):
                self._gateway.was_ready = True
                _announce(self._gateway.url, keyed=bool(self._settings.key_count))
            time.sleep(_TICK)

    def stop(self) -> None:
        """The gateway drains first, while the model server can still answer it."""
        log.info("Stopping")
        give_up = time.monotonic() + self._settings.drain_timeout + 4
        for tier in (self._gateway, self._model):
            self._forget_routing()
            tier.process.terminate()
            tier.process.send_signal(signal.SIGCONT)  # A stopped process would not see the other signal.
            # Under make, one Ctrl-C arrives twice. So only a third signal cuts the drain short.
            while tier.process.poll() is None and time.monotonic() < give_up and len(self._signals) < 3:
                time.sleep(_TICK)
            tier.kill()
        self._forget_routing()

    def _forget_routing(self) -> None:
        """Only a signal is a deliberate stop. After a failure, a container's restart policy may start this again."""
        if self._signals or not (self._gateway.was_ready or self._follows_crash):
            self._routing_file.discard()

    def _start_model_server(self) -> None:
        self._model = _Tier(["model-server", "--", str(self._models)], _LOOPBACK, self._model_port, {SUPERVISED: "1"})
        self._watchdog, self._probe_at = Watchdog(self._model.process.pid, self._hang_timeout), 0.0

    def _check_model_server(self, client: httpx.Client) -> None:
        if time.monotonic() < self._probe_at:
            return
        # Not /ping, which also fails for causes that a restart does not cure, such as an unloaded default model.
        if self._model.answers(client, "/"):
            self._model.was_ready = self._ever_started = True
            self._watchdog.note_answer()
            self._probe_at = time.monotonic() + _PROBE_SECONDS
        elif fault := self._watchdog.note_silence():
            log.error("The model server %s; killing it", fault)
            self._model.kill()

    def _restart_model_server(self, code: int) -> None:
        if self._model.was_ready:
            self._failed_restarts = 0
            if time.monotonic() - self._model.started > _STABLE_SECONDS:
                self._delay = _FIRST_DELAY
        else:
            self._failed_restarts += 1
            # A first start that reports an error would only report it again. One that was killed may well work.
            is_refused = code == AnaumeError.exit_code and not self._ever_started
            if is_refused or self._failed_restarts >= _MAX_FAILED_RESTARTS:
                raise AnaumeError(f"The model server cannot start: it {_ending(code)}.")
        log.error("The model server %s; restarting it in %g s", _ending(code), self._delay)
        restart_at = time.monotonic() + self._delay
        self._delay = min(2 * self._delay, _LONGEST_DELAY)
        while time.monotonic() < restart_at:
            if self._signals:
                return
            time.sleep(_TICK)
        self._start_model_server()


def check_ports(settings: GatewaySettings, model_port: int) -> None:
    if model_port in settings.ports:
        raise AnaumeError(f"Both servers are set to port {model_port}; change '--port' or '--model-port'.")
    # Otherwise another service on one of these ports could pass for a ready tier.
    for port in settings.ports:
        bind(settings.host, port).close()
    bind(_LOOPBACK, model_port).close()


def supervise(models: Path, settings: GatewaySettings, model_port: int) -> None:
    configure_logging("supervisor", settings)
    check_ports(settings, model_port)
    supervisor = _Supervisor(models, settings, model_port)
    try:
        with httpx.Client(timeout=1, trust_env=False, verify=False) as client:  # Plain HTTP: load no CAs.
            supervisor.watch(client)
    finally:
        supervisor.stop()


def choose_model_port(settings: GatewaySettings, allowed: tuple[int, int] | None) -> int:
    if allowed is None:
        return _MODEL_PORT
    for port in range(allowed[0], allowed[1] + 1):
        if port not in settings.ports:
            with suppress(AnaumeError), bind(_LOOPBACK, port):
                return port
    raise AnaumeError(f"SAGEMAKER_SAFE_PORT_RANGE, {allowed[0]}-{allowed[1]}, has no free port for the model server.")


def _ending(code: int) -> str:
    return f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"


def _announce(url: str, keyed: bool) -> None:
    key = ' -H "X-API-Key: $KEY"' if keyed else ""
    body = '{"text": "冬になると、山に[MASK]が降る。"}'
    print(
        f"\nanaume is ready at {url}. Try:\n\n"
        f"  curl {url}/invocations{key} -H 'Content-Type: application/json' -d '{body}'\n",
        flush=True,
    )
