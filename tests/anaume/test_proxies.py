import os
import socket

import pytest

import anaume
from tests.support.services import free_port

HOST = "models.anaume.test"


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve("127.0.0.1", *rest, **options))


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [
        ("127.0.0.1", "fd00::/8"),
        ("localhost", ""),
        (HOST, "fd00::/8, .ANAUME.test"),
        (HOST, f"[::1],{HOST}:PORT"),
        (HOST, f"http://{HOST}"),
        (HOST, "other,*"),
        ("[fd00::1]", "10.0.0.0/8,fd00::/8"),
        ("10.1.2.3", "fd00::/8,10.0.0.0/8"),
    ],
)
def test_a_proxy_that_does_not_apply_is_never_set_up(service, monkeypatch, host, no_proxy):
    monkeypatch.setenv("ALL_PROXY", f"socks4://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", no_proxy.replace("PORT", str(service.port)))
    anaume.AsyncClient(url := f"http://{host}:{service.port}")
    with anaume.Client(url, retries=0) as client:
        assert client.info().available == ["ipadic:1"]


def test_any_other_host_goes_through_the_proxy(service, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{service.port}")  # A server also answers a proxy's form of request.
    monkeypatch.setenv("NO_PROXY", f"fd00::/8,s.anaume.test,{HOST}:1,")
    with anaume.Client(f"http://{HOST}:{free_port()}", retries=0) as client:
        assert client.info().available == ["ipadic:1"]


@pytest.mark.parametrize("kind", [anaume.Client, anaume.AsyncClient])
@pytest.mark.parametrize(("scheme", "cause"), [("socks5", r"httpx\[socks\]"), ("socks4", "not an http")])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, kind, scheme, cause):
    monkeypatch.setattr("anaume.client.proxies.find_spec", lambda _: None)
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:secret@127.0.0.1:{free_port()}")
    with pytest.raises(anaume.ServiceError, match=f"ALL_PROXY .*{cause}.*{HOST} to NO_PROXY") as raised:
        kind(f"http://{HOST}")
    assert "secret" not in str(raised.value)
