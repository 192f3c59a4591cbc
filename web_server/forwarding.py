"""Passes a request to the model server, and its answer back, without parsing either."""

import asyncio
import time
from collections.abc import Collection

import httpx
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from anaume.errors import Overloaded
from anaume.http.attend import attend
from anaume.http.connection import Connection
from anaume.limits import MAX_BODY_BYTES
from web_server.upstream import Upstream

_REQUEST_HEADERS = ("content-type", "content-encoding")
_RESPONSE_HEADERS = ("content-type", "retry-after", "server-timing")
# The model server bounds what it has admitted. This bounds what a worker holds on the way there and back.
_MAX_HELD_BYTES = 32 * MAX_BODY_BYTES
_AWAKE_SECONDS, _NAP_SECONDS = 0.003, 0.05


class Forwarder:
    def __init__(self, upstream: Upstream, timeout: float) -> None:
        self._upstream, self._timeout = upstream, timeout
        self._held_bytes = 0

    async def forward(self, request: Request, route: str) -> Response:
        headers = {
            name: request.headers[name].encode("ascii", "replace").decode()
            for name in _REQUEST_HEADERS
            if name in request.headers
        }
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            if self._held_bytes + Connection.unsent_bytes() + size > _MAX_HELD_BYTES:
                raise Overloaded
            held, self._held_bytes = held + size, self._held_bytes + size

        async def send(body: bytes) -> Response:
            return relay(await self._upstream.send("POST", route, body, headers))

        try:
            return await attend(request, send, self._timeout, hold)
        finally:
            self._held_bytes -= held


class RefuseEarly:
    """Repeats the model server's refusal, at the least cost to a model that shares these cores."""

    def __init__(self, app: ASGIApp, upstream: Upstream, paths: Collection[str]) -> None:
        self._app, self._upstream, self._paths = app, upstream, paths
        self._nap_due, self._health_checks = False, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == "/ping":
            self._health_checks += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._health_checks -= 1
        elif scope.get("path") in self._paths and self._upstream.pause_left > 0:
            if not self._nap_due:
                self._nap_due = True
                asyncio.get_running_loop().call_later(_AWAKE_SECONDS, self._nap)
            raise Overloaded(self._upstream.backlog)
        else:
            await self._app(scope, receive, send)

    def _nap(self) -> None:
        """Blocks the loop on purpose, so that a flood is read in groups.

        Waking for each request costs several times as much, and callers that retry with no pause
        would take a whole core. The pause is a small part of what accepted requests wait anyway.
        """
        if not self._health_checks:
            time.sleep(max(0, min(_NAP_SECONDS, self._upstream.pause_left)))
        self._nap_due = False


def relay(response: httpx.Response) -> Response:
    headers = {name: response.headers[name] for name in _RESPONSE_HEADERS if name in response.headers}
    return Response(response.content, response.status_code, headers)
