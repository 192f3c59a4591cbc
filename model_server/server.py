"""The model server's process."""

import gc
import logging
import os
import signal
import socket
from pathlib import Path

import uvicorn

from anaume.http.connection import Connection
from anaume.http.listen import MODEL_SERVER_KEEP_ALIVE, address, bind, drain_options
from anaume.logs import configure_logging
from anaume.settings import ModelServerSettings
from model_server.app import create_app
from model_server.catalog import Catalog
from model_server.engine import Engine

log = logging.getLogger(__name__)


def run(models: Path, settings: ModelServerSettings) -> None:
    """The port opens only once the models have passed their self-checks."""
    configure_logging("model-server", settings)
    with bind(settings.host, settings.port) as sock:
        _serve(Catalog.open(models, settings), sock, settings)


def _serve(catalog: Catalog, sock: socket.socket, settings: ModelServerSettings) -> None:
    config = uvicorn.Config(
        create_app(Engine(catalog, settings), settings, _exit_stuck),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="on",
        http=Connection,
        ws="none",
        timeout_keep_alive=MODEL_SERVER_KEEP_ALIVE,
        **drain_options(settings.drain_timeout),
    )
    gc.freeze()  # What is loaded stays; collections need not walk it again.
    # uvicorn raises the signal again after its drain, which would turn a clean stop into a failure.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: None)
    where = address(settings.host, settings.port)
    for info in (model.info() for model in catalog.models):
        fields = info.model_dump(include={"backend", "device", "threads"})
        log.info("Serving %s:%s on %s", info.name, info.version, where, extra={"fields": fields})
    if not catalog.models:
        log.info("Listening on %s, with no model loaded yet", where)
    uvicorn.Server(config).run([sock])


def _exit_stuck() -> None:
    log.critical("The backend is stuck; exiting, so that it can be restarted")
    os._exit(os.EX_SOFTWARE)  # An ordinary exit would wait for the stuck thread.
