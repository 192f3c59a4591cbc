"""Bodies as people send them, through both tiers."""

import gc
import gzip
import json
import socket
import tracemalloc
from contextlib import ExitStack

import pytest

from anaume.limits import MAX_BODY_BYTES
from tests.support.forks import both_tiers
from tests.support.gated import gated_tiers
from tests.support.reference import assert_error
from tests.support.services import wait_until

TEXT = "①表示の[MASK]～ソ"
BODY = f'{{"text": "{TEXT}"}}'


@pytest.mark.parametrize(
    ("content_type", "encoding"),
    [
        (None, "utf-8"),
        ("application/json", "utf-8-sig"),
        ("application/json", "utf-16"),
        ("application/json; charset=ISO-8859-1", "utf-8-sig"),
        ("Application/JSON;charset=UTF-8", "utf-8"),
        ("application/json; charset=Shift_JIS", "cp932"),
        ('application/json; charset="Windows-31J"', "cp932"),
        ("application/json; charset=utf-16le", "utf-16-le"),
        ("application/x-www-form-urlencoded", "utf-8"),
        ("text/plain;charset=UTF-8", "utf-8"),
        ("application/json; a*=x; a*0=y; charset=EUC-JP", "utf-8-sig"),
        pytest.param('application/json; a="' + ";" * 60_000, "utf-8", id="many parameters"),
        ("application/vnd.api+json", "utf-8"),
    ],
)
def test_it_is_read_like_plain_utf8_json(service, content_type, encoding):
    headers = {"content-type": content_type} if content_type else {}
    response = service.client.post("/invocations", content=BODY.encode(encoding), headers=headers)
    assert response.status_code == 200
    assert response.json() == service.client.post("/invocations", json={"text": TEXT}).json()


@pytest.mark.parametrize(
    ("body", "mention"),
    [
        (b"", "empty"),
        (b'{"text": "\xff[MASK]"}', "not valid utf-8 at byte 10"),
        (b'{"text": "\xed\xa0\x80[MASK]"}', "not valid utf-8"),
        (BODY.encode("cp932"), "charset=Shift_JIS"),
        (b'{"text": "[MASK]", "top_k": NaN}', "NaN"),
        (b'{"text": "[MASK]", "top_k": ' + b"9" * 5000 + b"}", "too many digits"),
        (b'{"text": "[MASK]", "text": "a"}', "'text' occurs twice"),
        (b"{'text': '[MASK]'}", "column 2"),
    ],
    ids=range(8),
)
def test_an_unreadable_body_says_why(service, body, mention):
    assert_error(service.client.post("/invocations", content=body), 400, "unreadable_body", mention)


@pytest.mark.parametrize(
    ("headers", "mention"),
    [
        ({"content-type": "image/png"}, "image/png"),
        ({"content-type": b"image/\xff"}, "image/"),
        ({"content-type": "application/json; charset=nonesuch"}, "nonesuch"),
        ({"content-type": "application/json; charset=punycode"}, "punycode"),
        ({"content-type": "application/json; charset=iso2022_jp_2"}, "iso2022_jp_2"),
        ({"content-encoding": "gzip"}, "gzip"),
    ],
)
def test_an_unsupported_format_is_named(service, headers, mention):
    response = service.client.post("/invocations", content=gzip.compress(BODY.encode()), headers=headers)
    assert_error(response, 415, "unsupported_media_type", mention)


def test_a_body_may_be_exactly_as_large_as_the_limit(service):
    body = BODY.encode().ljust(MAX_BODY_BYTES)
    assert service.client.post("/invocations", content=body).status_code == 200
    assert_error(service.client.post("/invocations", content=body + b" "), 413, "body_too_large", "6 MiB")


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 99999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + (b"100000\r\n" + b" " * 0x100000 + b"\r\n") * 7,
    ],
    ids=["declared", "chunked"],
)
def test_an_oversized_body_is_refused_before_it_ends(service, rest):
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as sock:
        sock.sendall(b"POST /invocations HTTP/1.1\r\nHost: test\r\n" + rest)
        assert sock.recv(12) == b"HTTP/1.1 413"


def test_headers_are_bounded(service):
    assert service.client.post("/invocations", content=BODY, headers={"cookie": "x" * 60_000}).status_code == 200
    response = service.client.get("/", headers={"cookie": "x" * 70_000})
    assert (response.status_code, "65,536 bytes" in response.text) == (400, True)


def test_answers_that_nobody_reads_are_bounded_and_give_way(bundle):
    body = json.dumps({"text": "雨" + " " * 14_000 + "[MASK]", "top_k": 1_000}).encode()
    with both_tiers(bundle("ipadic"), NUM_WORKER="1") as service, ExitStack() as callers:

        def ask():
            sock = callers.enter_context(socket.create_connection(("127.0.0.1", service.port), timeout=30))
            sock.sendall(
                b"POST /invocations HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            if (status := sock.recv(12)[-3:]) != b"200":
                sock.close()
            assert status in (b"200", b"429")
            return status == b"200" and sock.getsockname()

        readers = {wait_until(ask) for _ in range(24)}
        peers = {each.raddr for process in service.family() for each in process.net_connections()}
        # Each answer has 14 MB, of which the kernel takes up to 4. So 192 MiB hold 20 of them at most.
        assert 0 < len(readers & peers) <= 21


@pytest.mark.parametrize(
    ("content_type", "fields"),
    [("application/json", '"text": 1'), ("application/json", '"inputs": "a"'), ("application/jsonl", '"text": "a"')],
)
def test_a_refused_body_is_freed_without_the_garbage_collector(bundle, content_type, fields):
    body, count = f"{{{fields}{' ' * 200_000}}}".encode(), 20
    with gated_tiers(bundle("bert")) as (_, gateway), ExitStack() as restored:

        def refused():
            return gateway.client.post(
                "/invocations?model_name=x", content=body, headers={"content-type": content_type}
            )

        assert refused().status_code == 404
        gc.disable()
        restored.callback(gc.enable)
        tracemalloc.start()
        restored.callback(tracemalloc.stop)
        for _ in range(count):
            refused()
        assert tracemalloc.get_traced_memory()[0] < count * len(body) / 2
