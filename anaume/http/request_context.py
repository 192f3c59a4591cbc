"""Gives every request an id, turns its exception into an error response, and records it in the log and metrics."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anaume.callers import UNNAMED, current_caller
from anaume.errors import ApiError, Overloaded, Unavailable
from anaume.http.between_tiers import BACKLOG_HEADER, USAGE_HEADER, usage_header
from anaume.http.responses import response_in_dialect
from anaume.logs import request_id
from anaume.metrics import LATENCY_BUCKETS
from anaume.usage import NO_TASK, Usage, current_usage

log = logging.getLogger(__name__)

POLLED_ROUTES = frozenset({"/", "/ping", "/health", "/metrics"})
_UNSAFE_IN_ID = re.compile(r"[^A-Za-z0-9._:=-]")


class RequestContext:
    """Plain ASGI, because Starlette's BaseHTTPMiddleware hides disconnects from what it wraps."""

    def __init__(self, app: ASGIApp, tier: str, routes: Collection[str], registry: CollectorRegistry) -> None:
        self._app, self._routes = app, routes
        self._requests = Counter(
            f"anaume_{tier}_requests", "Requests answered.", ["route", "status", "task"], registry=registry
        )
        self._is_gateway = tier == "gateway"
        self._by_caller = Counter(
            "anaume_gateway_caller_requests",
            "Requests answered, other than health checks and scrapes.",
            ["caller", "status", "task"],
            registry=registry if self._is_gateway else None,
        )
        self._latency = Histogram(
            f"anaume_{tier}_request_seconds",
            "Time to a successful answer.",
            ["route", "task"],
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.perf_counter()
        offered = Headers(scope=scope).get("x-request-id", "")
        own_id = _UNSAFE_IN_ID.sub("", offered[:128]) or secrets.token_hex(12)
        earlier_id, earlier_caller = request_id.set(own_id), current_caller.set(UNNAMED)
        earlier_usage, status = current_usage.set(usage := Usage()), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", own_id.encode())]
                if not self._is_gateway:
                    message["headers"].append((USAGE_HEADER.encode(), usage_header(usage)))
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except (Exception, asyncio.CancelledError) as error:
            if status:
                raise
            response = response_in_dialect(scope, _as_api_error(error))
            error.__traceback__ = None  # Its frames hold the body, and may hold the error in a cycle.
            if isinstance(error, Overloaded) and not self._is_gateway:
                response.headers[BACKLOG_HEADER] = f"{error.backlog_seconds:.3f}"
            await response(scope, receive, send_with_id)
        finally:
            self._record(scope, status, usage, time.perf_counter() - started)
            request_id.reset(earlier_id)
            current_caller.reset(earlier_caller)
            current_usage.reset(earlier_usage)

    def _record(self, scope: Scope, status: int, usage: Usage, seconds: float) -> None:
        # An unknown path is whatever the caller typed, so it must not reach the log or create a metric label.
        route = scope["path"] if scope["path"] in self._routes else getattr(scope.get("route"), "path", "other")
        task = usage.task or NO_TASK
        self._requests.labels(route, status, task).inc()
        if self._is_gateway and route not in POLLED_ROUTES:
            self._by_caller.labels(current_caller.get().name, status, task).inc()
        if status == 200:
            self._latency.labels(route, task).observe(seconds)
        # Logging every 429 would add work just when the service is overloaded. The metrics count them.
        level = logging.DEBUG if status == 429 or route in POLLED_ROUTES else logging.INFO
        if log.isEnabledFor(level):
            fields = {"method": scope["method"], "route": route, "status": status, "ms": round(seconds * 1e3, 1)}
            log.log(level, "request", extra={"fields": fields | usage.log_fields(status < 400)})


def _as_api_error(error: BaseException) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, asyncio.CancelledError):  # uvicorn cancels whatever outlasts the drain.
        return Unavailable("The service shut down before this request was done; retry.")
    log.error("Unexpected error", exc_info=error)
    return ApiError("An unexpected error occurred; the service's log has it under this request_id.")
