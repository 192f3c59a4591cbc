"""Real servers in threads, whose backend the test can hold, break and watch."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import uvicorn

from anaume.settings import GatewaySettings, ModelServerSettings
from model_server.app import create_app
from model_server.engine import Engine
from model_server.model import Model
from model_server.scheduling.speed import Speed
from tests.support.forks import gateway_to
from tests.support.services import clean_environment, wait_until
from web_server.app import create_app as create_gateway

TOKENS = 4


class GatedBackend:
    def __init__(self, real):
        self._real = real
        self.batches = []
        self.fault = None
        self.entered, self.open = threading.Event(), threading.Event()
        self.open.set()

    def __getattr__(self, name):
        return getattr(self._real, name)

    def hold(self):
        self.entered.clear()
        self.open.clear()

    def run(self, batch):
        self.batches.append(batch)
        self.entered.set()
        assert self.open.wait(60)
        output = self._real.run(batch)
        return self.fault(output) if self.fault else output

    @property
    def texts_run(self):
        return sum(len(batch.boundaries) - 1 for batch in self.batches)


@contextmanager
def in_thread(app):
    """Serves an app on loopback from this process, and gives its port."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as sock:
        thread = threading.Thread(target=server.run, args=([sock],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield sock.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def gated_model(bundle, settings):
    model = Model.load(bundle, settings)
    model.backend = GatedBackend(model.backend)
    model.spare = 0  # One batch at a time, so that tests can tell their order.
    return model


@contextmanager
def gated_server(bundle, tokens_a_second=10**6, **options):
    """`tokens_a_second` replaces the measured speed, which depends on the machine."""
    settings = ModelServerSettings(**{"cache_size": 0} | options)
    model, stuck = gated_model(bundle, settings), threading.Event()
    model.speed, engine = Speed(1 / tokens_a_second), Engine(model, settings)
    model.speed.add = lambda *_: None
    with in_thread(create_app(engine, settings, stuck.set)) as port:
        try:
            yield SimpleNamespace(
                url=(url := f"http://127.0.0.1:{port}"),
                endpoint=f"{url}/inferences",
                backend=model.backend,
                queue=engine.scheduler.admission,
                stuck=stuck,
            )
        finally:
            model.backend.open.set()


@contextmanager
def gateway_in_thread(endpoint, **env):
    with patch.dict(os.environ, clean_environment(env | {"ENDPOINT_URL": endpoint}), clear=True):
        app = create_gateway(GatewaySettings())
    with (
        in_thread(app) as port,
        httpx.Client(
            base_url=(url := f"http://127.0.0.1:{port}"), timeout=120, trust_env=False, verify=False
        ) as client,
    ):
        yield SimpleNamespace(url=url, port=port, client=client, status=lambda route: client.get(route).status_code)


@contextmanager
def gated_tiers(bundle, gateway_env=None, as_process=False, **options):
    """The model server, and a gateway to it with keys on. `as_process` runs that under Gunicorn."""
    env = {"ANAUME_API_KEYS": "key", "NUM_WORKER": "1"} | (gateway_env or {})
    with (
        gated_server(bundle, **options) as model,
        (gateway_to if as_process else gateway_in_thread)(model.endpoint, **env) as gateway,
        ThreadPoolExecutor(40) as pool,
    ):
        gateway.client.headers["x-api-key"] = "key"
        gateway.post = lambda body, key="key", **headers: gateway.client.post(
            "/invocations", json=body, headers={"x-api-key": key} | headers
        )
        gateway.later = lambda *arguments: pool.submit(gateway.post, *arguments)
        try:
            yield model, gateway
        finally:
            model.backend.open.set()


def request(word="雨"):
    """One of TOKENS tokens."""
    return {"text": f"{word}[MASK]"}


def occupy(model, gateway):
    """Returns the call whose batch is now held in the backend."""
    model.backend.hold()
    call = gateway.later(request())
    assert model.backend.entered.wait(30)
    return call
