"""Clients that connect and then go quiet or slow, on both tiers."""

import http.client
import json
import resource
import select
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from anaume.limits import MAX_BODY_BYTES
from tests.support.forks import gateway_to, tier
from tests.support.gated import gated_server
from tests.support.services import ANAUME, free_port, started, wait_until

BODY = '{"text": "雨[MASK]"}'.encode()
ALIVE = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"
DESCRIPTORS = 512
# Its answer has about 14 MB, more than the kernel's buffers take.
LONG_ANSWER = json.dumps({"text": "雨" + " " * 14_000 + "[MASK]", "top_k": 1_000}).encode()

pytestmark = pytest.mark.skipif(not hasattr(psutil, "RLIMIT_NOFILE"), reason="changes another process's limits")


def head(length, route="/invocations", key="key"):
    return f"POST {route} HTTP/1.1\r\nHost: test\r\nX-API-Key: {key}\r\nContent-Length: {length}\r\n\r\n".encode()


def status(sock):
    """Reads one whole answer."""
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        response.read()
        return response.status


def ask(sock, data):
    sock.sendall(data)
    return status(sock)


def closed(sock, drip=b""):
    if not select.select([sock], [], [], 0)[0]:
        with suppress(ConnectionError):
            sock.sendall(drip)
        return False
    with suppress(ConnectionError):
        return not sock.recv(65_536)
    return True


def holds(service, sock):
    """Asks the kernel, because reading from the socket would count as progress."""
    peers = [each.raddr for process in service.family() for each in process.net_connections()]
    return sock.getsockname() in peers


@pytest.fixture
def connect():
    with ExitStack() as sockets:

        def open_one(service, data=b""):
            sock = sockets.enter_context(socket.create_connection(("127.0.0.1", service.port), timeout=30))
            sock.sendall(data)
            return sock

        yield open_one


@pytest.fixture(scope="module")
def model(bundle):
    with gated_server(bundle("ipadic")) as running:
        yield running


@pytest.fixture(scope="module")
def gateway(model):
    with gateway_to(model.endpoint, NUM_WORKER="1", ANAUME_API_KEYS="key") as running:
        running.route = "/invocations"
        for process in running.family():
            process.rlimit(psutil.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        yield running


@pytest.fixture(scope="module")
def model_server(bundle):
    with tier(["model-server", bundle("ipadic")], free_port(), {"ANAUME_ADMIN_KEY": "key"}) as running:
        running.route = "/inferences"
        running.family()[0].rlimit(psutil.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        yield running


@pytest.fixture(scope="module")
def impatient(model):
    """A gateway with short time limits, started under a low soft limit on descriptors."""
    port = free_port()
    command = ["sh", "-c", f'ulimit -Sn {DESCRIPTORS} && exec "$@"', "sh", ANAUME, "gateway", "--port", port]
    env = {"ENDPOINT_URL": model.endpoint, "NUM_WORKER": "1", "ANAUME_API_KEYS": "other", "ANAUME_ADMIN_KEY": "key"}
    with started(command, port, env | {"ANAUME_KEEP_ALIVE": "1", "ANAUME_REQUEST_TIMEOUT": "12"}) as running:
        yield running


def test_a_client_that_stalls_is_disconnected(impatient, model_server, connect):
    """One test, so that the waits overlap."""
    not_reading = connect(impatient, head(len(LONG_ANSWER)) + LONG_ANSWER)
    late = connect(impatient, head(99_999))
    refused, finished = (connect(impatient, head(99_999, key="wrong")) for _ in range(2))
    assert (status(refused), status(finished)) == (401, 401)
    finished.sendall(b" " * 99_999)
    blank_lines = connect(impatient, ALIVE)
    assert status(blank_lines) == 200
    pooled, unused = connect(model_server, ALIVE), connect(model_server)
    assert status(pooled) == 200
    admin_calls = [connect(server, head(99_999, "/admin/load")) for server in (impatient, model_server)]
    drips = {
        connect(impatient): b"",
        connect(impatient, b"GET / HTTP/1.1\r\nCookie: "): b"x",
        connect(model_server, b"GET / HTTP/1.1\r\nCookie: "): b"x",
        connect(impatient, ALIVE + b"GET / HTTP/1.1\r\nCookie: "): b"x",
        blank_lines: b"\r\n",
        refused: b" ",
        finished: b"",
    }
    assert not_reading.recv(12) == b"HTTP/1.1 200"
    assert holds(impatient, not_reading)
    wait_until(lambda: all([closed(sock, drip) for sock, drip in drips.items()]), 40)  # noqa: C419
    assert [status(sock) for sock in (late, *admin_calls)] == [504] * 3
    wait_until(lambda: closed(late, b" ") and not holds(impatient, not_reading), 40)
    assert ask(pooled, ALIVE) == ask(unused, ALIVE) == 200


def test_a_request_may_take_longer_than_a_connection_may_idle(model, impatient, connect):
    model.backend.hold()
    request = head(len(BODY)) + BODY
    waiting, pipelined = connect(impatient, request), connect(impatient, request + ALIVE[:9])
    uploading = connect(impatient, request[:-1])
    try:
        assert model.backend.entered.wait(30)
        assert connect(impatient).recv(1) == b""
    finally:
        model.backend.open.set()
    assert status(pipelined) == ask(pipelined, ALIVE[9:]) == status(waiting) == ask(uploading, BODY[-1:]) == 200


def test_a_refused_client_may_finish_its_body_and_keep_the_connection(gateway, connect):
    sock = connect(gateway, head(MAX_BODY_BYTES, key="wrong"))
    assert ask(sock, b" " * MAX_BODY_BYTES) == 401
    assert ask(sock, ALIVE) == 200


def test_pipelining_is_bounded(gateway, connect):
    def answers(count):
        sock = connect(gateway, ALIVE * (count - 1) + b"GET / HTTP/1.0\r\n\r\n")
        with suppress(ConnectionError), sock.makefile("rb") as stream:
            return stream.read().count(b"200 OK")
        return 0

    assert answers(1_000) < 1_000
    assert answers(64) == 64
    assert "Traceback" not in gateway.output


@pytest.mark.parametrize("tier", ["gateway", "model_server"])
@pytest.mark.parametrize("kind", ["silent", "in its headers", "in its body", "after a refusal", "kept alive"])
def test_more_connections_than_descriptors_leave_the_server_up(request, connect, tier, kind):
    server = request.getfixturevalue(tier)
    sent = {
        "silent": b"",
        "in its headers": ALIVE[:-2],
        "in its body": head(100, server.route) + b"{",
        "after a refusal": head(100, "/nowhere", key="wrong") + b"{",
        "kept alive": ALIVE,
    }[kind]
    pool = [connect(server, ALIVE) for _ in range(20)]
    assert {status(sock) for sock in pool} == {200}
    for _ in range(600):
        connect(server, sent)
    assert ask(connect(server), ALIVE) == ask(connect(server), head(len(BODY), server.route) + BODY) == 200
    if kind != "kept alive":  # Nothing tells those from a load balancer's.
        assert {ask(sock, ALIVE) for sock in pool} == {200}
    assert "Traceback" not in server.output


def test_requests_in_progress_outlive_a_flood_of_connections(model, gateway, connect):
    model.backend.hold()
    request = head(len(BODY)) + BODY
    uploading, waiting = connect(gateway, request[:-1]), [connect(gateway, request) for _ in range(20)]
    try:
        assert model.backend.entered.wait(30)
        for sent in [b"", ALIVE[:-2], ALIVE] * 200:
            connect(gateway, sent)
        assert ask(connect(gateway), ALIVE) == 200
    finally:
        model.backend.open.set()
    assert {status(sock) for sock in waiting} == {ask(uploading, BODY[-1:])} == {200}
    assert "ulimit -n" in gateway.output


def test_a_low_soft_limit_on_descriptors_is_raised(impatient):
    assert impatient.family()[-1].rlimit(psutil.RLIMIT_NOFILE)[0] > DESCRIPTORS


def test_trailers_are_bounded_like_headers(gateway, connect):
    sock = connect(gateway, b"POST /invocations HTTP/1.1\r\nX-API-Key: key\r\nTransfer-Encoding: chunked\r\n\r\n")
    with suppress(ConnectionError):
        sock.sendall(b"0\r\nCookie: " + b"x" * 1_000_000)
    assert sock.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize("tier", ["gateway", "model_server"])
def test_stalled_uploads_give_way_to_live_requests(request, connect, tier):
    server = request.getfixturevalue(tier)
    small, large = (head(len(body), server.route) + body for body in (BODY, BODY.ljust(MAX_BODY_BYTES)))
    slow_but_small = connect(server, small[:-1])
    stalled = [connect(server, large[:-9]) for _ in range(32)]
    assert ask(connect(server), large) == ask(connect(server), small) == 200
    # Only as many are refused as the live request needed.
    [refused] = select.select(stalled, [], [], 30)[0]
    assert status(refused) == 429
    stalled.remove(refused)
    assert ask(stalled[0], large[-9:]) == ask(slow_but_small, small[-1:]) == 200


def test_a_gateway_with_nowhere_to_write_says_so(anaume):
    result = anaume("gateway", "--port", free_port(), limits={resource.RLIMIT_FSIZE: 0})
    [line] = result.stderr.splitlines()
    assert (result.returncode, "TMPDIR" in line) == (1, True)
