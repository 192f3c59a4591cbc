"""The FastAPI application that each tier starts from."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module

from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

import anaume
from anaume.api.service import Alive, Ready
from anaume.errors import ApiError, Refusal
from anaume.extras import needs_extra
from anaume.http import docs
from anaume.http.gate import has_body
from anaume.http.openapi import complete_schema, error_responses
from anaume.http.request_context import POLLED_ROUTES
from anaume.http.responses import json_response, response_in_dialect

_PING_METHODS = ["GET", "HEAD", "POST", "OPTIONS"]


def traces_wanted() -> bool:
    """Whether OpenTelemetry's standard variables name a collector."""
    if not (os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return False
    with needs_extra("otel", "Exporting traces"):
        import_module("opentelemetry.exporter.otlp.proto.http")
    return True


def create_base_app(
    title: str,
    lifespan: Callable[[FastAPI], AbstractAsyncContextManager[None]],
    check_ready: Callable[[], Awaitable[None]],
    keyed: bool = False,
) -> FastAPI:
    """An app with the health routes. `check_ready` raises Unavailable unless an inference would succeed."""
    traced = traces_wanted()
    app = FastAPI(
        title=title,
        version=anaume.__version__,
        lifespan=lifespan,
        servers=[{"url": "."}],  # Beside openapi.json, so that /docs posts under a proxy's prefix too.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route},
        telemetry={
            "auto_configure": traced,
            "tracing": traced,
            "operation_spans": False,
            "metrics": False,
            "logs": False,
            "exclude": lambda scope: scope.get("path") in POLLED_ROUTES and not has_body(scope),
        },
    )
    complete_schema(app, keyed)
    docs.add_routes(app)

    @app.get("/", response_model=Alive, summary="Is the process alive?")
    @app.head("/", include_in_schema=False)
    async def alive() -> Response:
        return json_response(Alive(Status="Healthy", status="alive"))

    @app.get("/ping", response_model=Ready, responses=error_responses(503), summary="Can it answer?")
    @app.api_route("/ping", methods=_PING_METHODS, include_in_schema=False)
    async def ping() -> Response:
        await check_ready()
        return json_response(Ready(status="Healthy"))

    return app


def create_side_app(check: Callable[[Request], None]) -> FastAPI:
    """For another port of the same process. `check` guards every route."""

    async def guard(request: Request) -> None:
        check(request)

    return FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        dependencies=[Depends(guard)],
        exception_handlers={HTTPException: _no_such_route, ApiError: _refuse},
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )


def route_paths(app: FastAPI) -> frozenset[str]:
    return frozenset(getattr(route, "path", "") for route in app.routes)


async def _refuse(request: Request, error: ApiError) -> Response:
    return response_in_dialect(request.scope, error)


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    if error.status_code == 405:
        message = f"This route does not take {request.method}; see /docs."
        return await _refuse(request, Refusal(405, "method_not_allowed", message, error.headers))
    return await _refuse(request, Refusal(error.status_code, "not_found", "There is no such route; see /docs."))
