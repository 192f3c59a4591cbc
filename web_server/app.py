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

from anaume.api.service import Info
from anaume.errors import Unavailable
from anaume.http import docs
from anaume.http.app import create_base_app, route_paths, traces_wanted
from anaume.http.connection import STALL_SECONDS
from anaume.http.gate import Gate
from anaume.http.keys import Keys
from anaume.http.openapi import TASK_ROUTE, TOKENIZE_ROUTE, error_responses
from anaume.http.request_context import RequestContext
from anaume.settings import GatewaySettings
from web_server import admin, invocations, metrics, playground
from web_server.access import DialectRouter, PostToRoot, RequireKey, check_sees_every_model
from web_server.dialects import DIALECTS
from web_server.dialects.base import Gateway
from web_server.load_shedding import RepeatRefusals
from web_server.proxy import Proxy, checked, relay
from web_server.upstream import Upstream, pooled_transport

_OPEN_PATHS = {"/", "/ping", *docs.PATHS, *playground.PATHS}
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
    proxy = Proxy(upstream, settings)
    collectors = CollectorRegistry()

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

    app = create_base_app("anaume", lifespan, check_ready, keyed=bool(settings.key_count))

    @app.post("/invocations", **TASK_ROUTE)
    async def fill(request: Request) -> Response:
        return await proxy.handle(request, invocations.answer, request.query_params.get("model_name"))

    @app.post("/tokenize", **TOKENIZE_ROUTE)
    async def tokenize(request: Request) -> Response:
        return await proxy.handle(request, lambda exchange: exchange.forward("tokenize"))

    @app.get("/info", response_model=Info, responses=error_responses(401, 503))
    async def info() -> Response:
        """What is being served."""
        return relay(await ask("info", _REPORT_SECONDS))

    async def read_info() -> Info:
        return Info.model_validate_json(checked(await ask("info", _REPORT_SECONDS)).content)

    async def scrape() -> bytes:
        theirs = b""
        with suppress(Unavailable):
            response = await ask("metrics", _REPORT_SECONDS)
            theirs = response.content if response.status_code == 200 else b""
        return metrics.render(collectors, metrics_folder) + _UP.format(bool(theirs)).encode() + theirs

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        responses={401: {"description": "No valid key."}, 403: {"description": "The key is limited to some models."}},
    )
    async def both_tiers_metrics() -> Response:
        """Both servers' metrics, for Prometheus."""
        check_sees_every_model()
        return Response(await scrape(), media_type=CONTENT_TYPE_LATEST)

    management = admin.Admin(upstream, settings.admin_key, settings.request_timeout)
    gateway = Gateway(
        settings, proxy, management, invocations.answer, invocations.answer_json, check_ready, scrape, read_info
    )
    playground.add_routes(app)
    admin.add_routes(app, management)
    for dialect in DIALECTS:
        dialect.add_routes(app, gateway)
    _add_middleware(app, gateway, collectors)
    return app


def _add_middleware(app: FastAPI, gateway: Gateway, collectors: CollectorRegistry) -> None:
    """The first one added is the innermost."""
    settings = gateway.settings
    app.add_middleware(RepeatRefusals)
    app.add_middleware(Gate, settings.deadline_seconds)
    if settings.key_count:
        keys = Keys(filter(None, [*settings.api_keys, settings.admin_key]), "API key", settings.named_keys)
        app.add_middleware(RequireKey, keys, _OPEN_PATHS.union(*(dialect.open_paths for dialect in DIALECTS)))
    app.add_middleware(
        DialectRouter,
        {dialect.error_prefixes: dialect.error_response for dialect in DIALECTS},
        {
            port: (Gate(other, STALL_SECONDS), each.error_response)
            for each in DIALECTS
            for port, other in each.apps_by_port(gateway).items()
        },
    )
    app.add_middleware(RequestContext, "gateway", route_paths(app), collectors)
    app.add_middleware(PostToRoot)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
            allow_methods=["GET", "POST", "PUT"],
            allow_headers=["Authorization", "X-API-Key", "X-Request-ID", "X-Request-Timeout"],
            expose_headers=["Retry-After", "Server-Timing", "X-Request-ID"],
        )
