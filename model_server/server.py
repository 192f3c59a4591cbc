"""The model server's process."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from types import FrameType

import uvicorn

from anaume.bundle.manifest import MANIFEST_FILE
from anaume.bundle.store import Store
from anaume.cpus import usable_memory
from anaume.errors import BundleError
from anaume.http.collector import settle_collector
from anaume.http.connection import Connection
from anaume.http.listen import MODEL_SERVER_KEEP_ALIVE, address, bind, copies_of, drain_options, raise_descriptor_limit
from anaume.logs import configure_logging
from anaume.settings import ModelServerSettings
from model_server.app import create_app
from model_server.engine import Engine
from model_server.registry.opening import open_bundle_or_store
from model_server.registry.registry import Registry
from model_server.registry.routing import SUPERVISED, RoutingFile
from model_server.registry.stores import MultiModelFolder

log = logging.getLogger(__name__)

# The part of a multi-model instance's memory that is for bundles. The rest is for tokenizers, batches and the gateway.
_MULTI_MODEL_SHARE = 0.6
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run(models: Path, settings: ModelServerSettings) -> None:
    """The port opens only once the models have passed their self-checks."""
    configure_logging("model-server", settings)
    with bind(settings.host, settings.port) as sock:
        routing_file = RoutingFile(models, settings)
        on_stop = (lambda: None) if os.getenv(SUPERVISED) else routing_file.discard
        _exit_on_signal(on_stop)
        registry = _resume_registry(models, settings, routing_file) or open_registry(models, settings)
        registry.save_routing = routing_file.write
        _serve(registry, sock, settings, lambda: routing_file.write(registry.routing), on_stop)


def open_registry(root: Path, settings: ModelServerSettings) -> Registry:
    """`root` is a bundle, a store, or the folder of a multi-model endpoint."""
    if settings.multi_model:
        return _empty_registry(root, settings, None)
    return open_bundle_or_store(root, settings, may_be_empty=bool(settings.admin_key))


def _resume_registry(root: Path, settings: ModelServerSettings, routing_file: RoutingFile) -> Registry | None:
    """None unless an earlier process crashed, and its routing can be brought back."""
    if (routing := routing_file.read()) is None:
        return None
    if not settings.multi_model and os.path.lexists(root / MANIFEST_FILE):
        registry = open_registry(root, settings)
        if not routing.models and routing.default_model == registry.routing.default_model:
            asyncio.run(registry.unload(str(registry.find(None).bundle.id)))
        return registry
    log.warning("The last run was not stopped on purpose, so its routing is brought back from %s", routing_file.path)
    registry = _empty_registry(root, settings, routing.default_model)
    try:
        registry.resume(routing)
    except BundleError as error:
        log.warning("Starting afresh, because that routing is out of date. %s", error)
        return None
    return registry


def _empty_registry(root: Path, settings: ModelServerSettings, default_name: str | None) -> Registry:
    if settings.multi_model:
        budget = settings.memory_budget or int(usable_memory() * _MULTI_MODEL_SHARE)
        return Registry(MultiModelFolder(root), settings, None, budget)
    return Registry(Store(root), settings, default_name, settings.memory_budget)


def _exit_on_signal(on_stop: Callable[[], None]) -> None:
    """Until the port opens, there is nothing to drain. A container's first process would ignore the signal."""

    def handle(number: int, _: object) -> None:
        on_stop()
        os._exit(128 + number)  # An ordinary exit would wait for the thread that is loading a model.

    for stop in _STOP_SIGNALS:
        signal.signal(stop, handle)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_stop: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stop = on_stop

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._on_stop()  # Not after the drain, which an impatient SIGKILL may cut short.
        super().handle_exit(sig, frame)


def _serve(
    registry: Registry,
    sock: socket.socket,
    settings: ModelServerSettings,
    on_start: Callable[[], None],
    on_stop: Callable[[], None],
) -> None:
    raise_descriptor_limit()
    config = uvicorn.Config(
        create_app(Engine(registry, settings), settings, _exit_stuck),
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
    on_start()
    settle_collector()
    # uvicorn raises the signal again after its drain, which would turn a clean stop into a failure.
    for stop in _STOP_SIGNALS:
        signal.signal(stop, lambda *_: None)
    where = address(settings.host, settings.port)
    for info in (model.info() for model in registry.models):
        fields = info.model_dump(include={"backend", "device", "threads"})
        log.info("Serving %s:%s on %s", info.name, info.version, where, extra={"fields": fields})
    if not registry.models:
        log.info("Listening on %s, with no model loaded yet", where)
    _Server(config, on_stop).run(copies_of(sock))


def _exit_stuck() -> None:
    log.critical("The backend is stuck; exiting, so that it can be restarted")
    os._exit(os.EX_SOFTWARE)  # An ordinary exit would wait for the stuck thread.
