"""Listening sockets, and the timings that the tiers must agree on."""

import inspect
import socket
from typing import Any

import uvicorn

from anaume.errors import AnaumeError

# The side that opens a connection must be the one to drop it, or it may reuse one just being closed.
POOL_KEEP_ALIVE = 60
MODEL_SERVER_KEEP_ALIVE = 2 * POOL_KEEP_ALIVE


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
