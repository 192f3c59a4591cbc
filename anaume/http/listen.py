"""Listening sockets, how many connections they may have, and the timings that the tiers must agree on."""

import inspect
import resource
import socket
from contextlib import suppress
from typing import Any

import uvicorn

from anaume.errors import AnaumeError

# The side that opens a connection must be the one to drop it, or it may reuse one just being closed.
POOL_KEEP_ALIVE = 60
MODEL_SERVER_KEEP_ALIVE = 2 * POOL_KEEP_ALIVE

# Each connection costs memory too, so there is a bound even where descriptors are plentiful.
_MOST_CONNECTIONS = 10_000
_ACCEPTS_AT_ONCE = 32
# Those for files, the copies of the listening socket, and connections that are accepted before others are closed.
_SPARE_DESCRIPTORS = 32 + 3 * _ACCEPTS_AT_ONCE
# A request to the gateway needs a second descriptor, for its connection to the model server.
_WANTED_DESCRIPTORS = 2 * _MOST_CONNECTIONS + _SPARE_DESCRIPTORS


def raise_descriptor_limit() -> None:
    """Shells and systemd set a soft limit of 1,024 or less, and expect a server to raise it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if _usable(soft) < _usable(hard):
        with suppress(ValueError, OSError):  # macOS can refuse less than its hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (_usable(hard), hard))


def most_connections() -> int:
    return (_usable(resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - _SPARE_DESCRIPTORS) // 2


def _usable(limit: int) -> int:
    return _WANTED_DESCRIPTORS if limit == resource.RLIM_INFINITY else min(limit, _WANTED_DESCRIPTORS)


def bind(host: str, port: int) -> socket.socket:
    """A socket that is bound but not yet listening, so that a taken port is reported before slow work."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        sock.bind((host, port))
    except OSError as error:
        sock.close()
        raise AnaumeError(
            f"Cannot listen on {address(host, port)}: {error.strerror}. Choose another port or HOST."
        ) from None
    return sock


def copies_of(sock: socket.socket) -> list[socket.socket]:
    """uvloop accepts one connection from each socket in a turn of its loop, which is too few under load."""
    return [sock, *(sock.dup() for _ in range(_ACCEPTS_AT_ONCE - 1))]


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def drain_options(seconds: int) -> dict[str, Any]:
    """uvicorn's settings for a stop that takes `seconds` at most, and answers what was accepted."""
    options = {"timeout_graceful_shutdown": seconds}
    # For one more second, answer with "Connection: close". A request already on its way over a
    # kept-alive connection would otherwise meet a reset. The uvicorn for Python 3.10 lacks this.
    if "timeout_lame_duck" in inspect.signature(uvicorn.Config).parameters:
        options["timeout_lame_duck"] = 1
    return options
