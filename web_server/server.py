"""The gateway's processes: Gunicorn, with uvicorn workers."""

import itertools
import logging
import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from fastapi import FastAPI
from gunicorn import glogging
from gunicorn.app.base import BaseApplication
from uvicorn_worker import UvicornWorker

from anaume.errors import AnaumeError
from anaume.http.app import traces_wanted
from anaume.http.collector import settle_collector
from anaume.http.connection import Connection
from anaume.http.listen import address, bind, copies_of, drain_options, raise_descriptor_limit
from anaume.logs import configure_logging
from anaume.settings import GatewaySettings
from web_server import metrics
from web_server.app import create_app

log = logging.getLogger(__name__)

# The size of one worker's file of metrics.
_PROBE_BYTES = 64 * 1024


class _Logger(glogging.Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers = list(logging.root.handlers)


class _Worker(UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "access_log": False,
        "server_header": False,
        "proxy_headers": False,
        "lifespan": "on",
        "http": Connection,
        "ws": "none",
    }

    def run(self) -> None:
        self.sockets: list[Any] = [*copies_of(self.sockets[0].sock), *self.sockets[1:]]
        super().run()

    def init_signals(self) -> None:
        super().init_signals()
        # uvicorn raises the signal again after its drain, which Gunicorn would report as a crash.
        # Before uvicorn takes over there is nothing to drain.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: os._exit(0))


class _Gateway(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: GatewaySettings, scratch: Path) -> None:
        self._settings, self._scratch = settings, scratch
        _Worker.CONFIG_KWARGS |= drain_options(settings.drain_timeout)
        super().__init__()

    def load_config(self) -> None:
        settings = self._settings
        options = {
            "bind": [address(settings.host, port) for port in settings.ports],
            "workers": settings.workers,
            "worker_class": _Worker,
            "logger_class": _Logger,
            "loglevel": logging.getLevelName(max(logging.WARNING, logging.root.level)),
            "keepalive": settings.keep_alive,
            # Workers end their own drain first, with an answer for each caller.
            "graceful_timeout": settings.drain_timeout + 2,
            "worker_tmp_dir": str(self._scratch),
            "control_socket_disable": True,
            "pre_fork": _assign_slot,
            "post_fork": lambda _, worker: metrics.write_as(worker.slot),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> FastAPI:
        app = create_app(self._settings, metrics_folder=self._scratch)
        settle_collector()
        return app


def _assign_slot(arbiter: Any, worker: Any) -> None:
    taken = {other.slot for other in arbiter.WORKERS.values()}
    worker.slot = next(slot for slot in itertools.count() if slot not in taken)


def _make_scratch() -> str:
    """For the workers' heartbeats and metrics. Memory comes first, because a slow disk would delay both."""
    for parent in ("/dev/shm", None):
        with suppress(OSError):
            with tempfile.TemporaryFile(dir=parent) as probe:  # A full file system still lets a folder be made.
                probe.write(bytes(_PROBE_BYTES))
            return tempfile.mkdtemp(prefix="anaume-", dir=parent)
    raise AnaumeError("The gateway cannot write to /dev/shm or to any temporary folder; set TMPDIR to a writable one.")


def run(settings: GatewaySettings) -> None:
    configure_logging("gateway", settings)
    # Fail here with a plain message, not in Gunicorn's retries or in each worker.
    for port in settings.ports:
        bind(settings.host, port).close()
    traces_wanted()
    master = os.getpid()
    scratch = _make_scratch()
    raise_descriptor_limit()
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = scratch
    fields = {"workers": settings.workers, "keys": settings.key_count}
    log.info("Listening on %s", address(settings.host, settings.port), extra={"fields": fields})
    try:
        _Gateway(settings, Path(scratch)).run()
    finally:
        if os.getpid() == master:  # Forked workers leave through this frame too.
            shutil.rmtree(scratch, ignore_errors=True)
