"""A model server that stops answering, and replies that get lost between the tiers."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.forks import gateway_to, tier
from tests.support.reference import assert_error
from tests.support.services import free_port, serving, wait_until
from tests.support.stores import ADMIN, ADMIN_KEY, make_store, manage

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows whether a process works")

# Python runs this in each new process. A signal's handler runs on the event loop's thread, and so silences a server.
FAULTS = """
import os, signal, sys, threading, time

def work(*_):
    until = time.monotonic() + 5
    while time.monotonic() < until:
        pass
    os.write(2, b"work is done\\n")

if "model-server" in sys.argv:
    signal.signal(signal.SIGUSR1, work)
    signal.signal(signal.SIGUSR2, lambda *_: threading.Event().wait())
    time.sleep(3)  # As if the store were on a slow network.
"""


@pytest.fixture(scope="module")
def supervised(bundle, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("faults")).joinpath("sitecustomize.py").write_text(FAULTS)
    path = os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))
    with serving(bundle("bert"), ANAUME_HANG_TIMEOUT="1.5", ANAUME_ADMIN_KEY=ADMIN_KEY, PYTHONPATH=path) as service:
        wait_until(lambda: "anaume is ready" in service.output)
        yield service


@needs_proc
def test_a_model_server_that_is_slow_to_start_or_busy_is_left_alone(supervised):
    (model_server,) = supervised.tier("model-server")
    model_server.send_signal(signal.SIGUSR1)
    wait_until(lambda: "work is done" in supervised.output or not model_server.is_running())
    supervised.wait_ready()
    assert "killing it" not in supervised.output


@needs_proc
@pytest.mark.parametrize("freeze", [signal.SIGUSR2, signal.SIGSTOP], ids=["deadlocked", "stopped"])
def test_a_frozen_model_server_is_replaced(supervised, freeze):
    (model_server,) = supervised.tier("model-server")
    model_server.send_signal(freeze)
    wait_until(lambda: not model_server.is_running())
    supervised.wait_ready()
    assert "has neither answered nor worked for 1.5 s; killing it" in supervised.output


@needs_proc
def test_one_that_freezes_while_it_starts_is_replaced_too(supervised):
    (first,) = supervised.tier("model-server")
    first.kill()
    (second,) = wait_until(lambda: not first.is_running() and supervised.tier("model-server"))
    second.suspend()
    wait_until(lambda: not second.is_running())
    supervised.wait_ready()


@pytest.fixture
def model_server(bundle, tmp_path):
    store, port = make_store(tmp_path / "store", dict.fromkeys(["a/1", "b/1", "c/1"], bundle("bert"))), free_port()
    with tier(["model-server", store], port, {"ANAUME_ADMIN_KEY": ADMIN_KEY}) as service:
        yield service


@contextmanager
def between(model_server, on_change):
    """A proxy that drops each change's reply, after `on_change` has run. It gives its endpoint and the changes."""
    changes = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            response = model_server.client.request(self.command, self.path, content=body, headers=ADMIN)
            if self.command == "POST":
                changes.append(response.status_code)
                on_change()
                return
            self.send_response(response.status_code)
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy, ThreadPoolExecutor(1) as thread:
        thread.submit(proxy.serve_forever)
        try:
            yield f"http://127.0.0.1:{proxy.server_port}/inferences", changes
        finally:
            proxy.shutdown()


def test_no_dialect_sends_a_change_again_when_its_reply_is_lost(model_server):
    torchserve = free_port()
    settings = {"ANAUME_ADMIN_KEY": ADMIN_KEY, "ANAUME_MANAGEMENT_PORT": str(torchserve)}
    with between(model_server, lambda: None) as (endpoint, changes), gateway_to(endpoint, **settings) as gateway:
        calls = [
            ("POST", "/admin/unload", {"model": "a"}),
            ("POST", "/admin/load", {"model": "a"}),
            ("DELETE", "/models/b", None),
            ("POST", "/models", {"model_name": "b", "url": "b/1"}),
            ("DELETE", f"http://127.0.0.1:{torchserve}/models/c", None),
            ("POST", f"http://127.0.0.1:{torchserve}/models?url=c", None),
            ("PUT", f"http://127.0.0.1:{torchserve}/models/c/1/set-default", None),
        ]
        for method, url, body in calls:
            response = gateway.client.request(method, url, json=body, headers=ADMIN)
            assert (response.status_code, "may or may not take effect" in response.text) == (503, True)
    assert changes == [200] * len(calls)


def test_a_call_to_a_frozen_model_server_ends_and_changes_nothing(model_server):
    endpoint = f"{model_server.url}/inferences"
    with gateway_to(endpoint, ANAUME_ADMIN_KEY=ADMIN_KEY, ANAUME_REQUEST_TIMEOUT="2") as gateway:
        model_server.process.send_signal(signal.SIGSTOP)
        try:
            assert_error(manage(gateway, "unload", "a"), 503, "unavailable", "nothing was changed")
            assert_error(gateway.client.get("/admin/models", headers=ADMIN), 503, "unavailable")
        finally:
            model_server.process.send_signal(signal.SIGCONT)
        assert manage(gateway, "unload", "a").status_code == 200


def test_a_call_ends_if_the_model_server_freezes_during_it(model_server):
    thawed = threading.Event()

    def freeze():
        model_server.process.send_signal(signal.SIGSTOP)
        thawed.wait(120)

    settings = {"ANAUME_ADMIN_KEY": ADMIN_KEY, "ANAUME_REQUEST_TIMEOUT": "2"}
    with between(model_server, freeze) as (endpoint, _), gateway_to(endpoint, **settings) as gateway:
        try:
            assert_error(manage(gateway, "unload", "a"), 503, "unavailable", "not answered for 2 s", "may or may not")
        finally:
            thawed.set()
            model_server.process.send_signal(signal.SIGCONT)
