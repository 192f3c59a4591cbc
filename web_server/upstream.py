"""The gateway's connection to the model server."""

import logging
from collections.abc import Mapping
from contextlib import aclosing

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from opentelemetry import propagate

from anaume.callers import current_caller
from anaume.errors import Unavailable
from anaume.http.between_tiers import USAGE_HEADER, caller_headers, read_usage
from anaume.http.listen import POOL_KEEP_ALIVE
from anaume.logs import request_id
from anaume.usage import current_usage

log = logging.getLogger(__name__)

OUTCOME_UNKNOWN = "The change may or may not take effect; list the models to find out."

_CONNECT_SECONDS = 2


def pooled_transport() -> httpx.AsyncBaseTransport:
    """httpx's own pool becomes very slow with many calls in flight, and can lose connections on cancellation."""
    # No cap on connections: a health check must never wait behind inferences.
    return AiohttpTransport(limits=httpx.Limits(max_connections=None, keepalive_expiry=POOL_KEEP_ALIVE))


class Upstream:
    def __init__(self, endpoint: str, transport: httpx.AsyncBaseTransport, traced: bool) -> None:
        self._endpoint, self._traced = httpx.URL(endpoint), traced
        self._urls: dict[str, httpx.URL] = {}
        self._transport = transport

    async def send(
        self, method: str, route: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> httpx.Response:
        """Call a route beside ENDPOINT_URL. Cancelling closes the connection, which cancels the work."""
        if route not in self._urls:
            path, _, query = route.partition("?")
            url = self._endpoint if path == "inferences" else self._endpoint.join(path)
            self._urls[route] = url.copy_merge_params(query)
        sent = {**(headers or {}), **caller_headers(current_caller.get()), "x-request-id": request_id.get()}
        if self._traced:
            propagate.inject(sent)
        timeout = {"timeout": {"connect": _CONNECT_SECONDS}}
        request = httpx.Request(method, self._urls[route], content=body, headers=sent, extensions=timeout)
        is_change = method != "GET" and route.startswith("admin/")
        return await (self._send_once(request) if is_change else self._send_with_one_retry(request))

    async def close(self) -> None:
        await self._transport.aclose()

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        """httpx's client would add cookies, redirects, and a reference cycle that keeps the bodies in memory."""
        async with aclosing(await self._transport.handle_async_request(request)) as response:
            await response.aread()
        if usage := response.headers.get(USAGE_HEADER):
            current_usage.get().add(read_usage(usage))
        return response

    async def _send_once(self, request: httpx.Request) -> httpx.Response:
        """A change may have been made although its reply was lost, and a second try would then report a failure."""
        try:
            return await self._exchange(request)
        except (httpx.TransportError, aiohttp.ClientError) as error:
            log.warning("The model server did not answer a management call: %r", error)
            raise Unavailable(f"The connection to the model server broke. {OUTCOME_UNKNOWN}") from None

    async def _send_with_one_retry(self, request: httpx.Request) -> httpx.Response:
        for _ in range(2):  # The second try is for a pooled connection that went stale.
            try:
                return await self._exchange(request)
            except (httpx.TransportError, aiohttp.ClientError) as error:
                log.debug("The model server did not answer: %r", error)
        raise Unavailable("The model server is not answering: it is starting, restarting or down. Retry soon.")
