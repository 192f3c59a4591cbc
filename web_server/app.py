"""The gateway's routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry
from starlette.middleware.cors import CORSMiddleware

from anaume.api import Info
from anaume.errors import Unavailable
from anaume.http.app import create_base_app, route_paths, traces_wanted
from anaume.http.envelope import Envelope
from anaume.http.openapi import FILL_ROUTE, TOKENIZE_ROUTE, error_responses
from anaume.settings import GatewaySettings
from web_server import metrics, playground
from web_server.forwarding import Forwarder, RefuseEarly, relay
from web_server.keys import Keys, RequireKey
from web_server.upstream import Upstream, pooled_transport

_OPEN_PATHS = frozenset({"/", "/ping", "/docs", "/openapi.json", *playground.PATHS})
# /ping promises an answer within a second.
_PING_SECONDS, _REPORT_SECONDS = 0.9, 5
_UP = """\
# HELP anaume_model_up Whether the model server answered this scrape.
# TYPE anaume_model_up gauge
anaume_model_up {:d}
"""


def create_app(
    settings: GatewaySettings,
    transport: httpx.AsyncBaseTransport | None = None,
    metrics_folder: Path | None = None,
) -> FastAPI:
    upstream = Upstream(str(settings.endpoint_url), transport or pooled_transport(), traces_wanted())
    forwarder = Forwarder(upstream, settings.request_timeout)
    registry = CollectorRegistry()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await upstream.close()

    async def ask(route: str, seconds: float) -> httpx.Response:
        try:
            return await asyncio.wait_for(upstream.send("GET", route), seconds)
        except asyncio.TimeoutError:
            raise Unavailable(f"The model server did not answer within {seconds:g} s.") from None

    async def check_ready() -> None:
        if (await ask("ping", _PING_SECONDS)).status_code != 200:
            raise Unavailable("The model server is unhealthy; its log has the cause.")

    app = create_base_app("anaume", lifespan, check_ready, keyed=bool(settings.api_keys))

    @app.post("/invocations", **FILL_ROUTE)
    async def invocations(request: Request) -> Response:
        return await forwarder.forward(request, "inferences")

    @app.post("/tokenize", **TOKENIZE_ROUTE)
    async def tokenize(request: Request) -> Response:
        return await forwarder.forward(request, "tokenize")

    @app.get("/info", response_model=Info, responses=error_responses(401, 503))
    async def info() -> Response:
        """What is being served."""
        return relay(await ask("info", _REPORT_SECONDS))

    @app.get("/metrics", response_class=PlainTextResponse, responses={401: {"description": "No valid key."}})
    async def both_tiers_metrics() -> Response:
        """Both tiers' metrics, for Prometheus."""
        theirs = b""
        with suppress(Unavailable):
            response = await ask("metrics", _REPORT_SECONDS)
            theirs = response.content if response.status_code == 200 else b""
        ours = metrics.render(registry, metrics_folder) + _UP.format(bool(theirs)).encode()
        return Response(ours + theirs, media_type=CONTENT_TYPE_LATEST)

    playground.add_routes(app)
    # Innermost first.
    app.add_middleware(RefuseEarly, upstream, {"/invocations", "/tokenize"})
    if settings.api_keys:
        app.add_middleware(RequireKey, Keys(settings.api_keys), _OPEN_PATHS)
    app.add_middleware(Envelope, "gateway", route_paths(app), registry)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "X-API-Key", "X-Request-ID"],
            expose_headers=["Retry-After", "Server-Timing", "X-Request-ID"],
        )
    return app
