"""The model server's routes."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from anaume.api.service import Info
from anaume.callers import current_caller
from anaume.http.app import create_base_app, route_paths
from anaume.http.between_tiers import MODEL_HEADER, PIPELINE_HEADER, read_deadline
from anaume.http.body import decode_json, returns_errors
from anaume.http.cancellation import run_cancellable
from anaume.http.gate import Gate, visit_of
from anaume.http.openapi import TASK_ROUTE, TOKENIZE_ROUTE
from anaume.http.request_context import RequestContext
from anaume.http.responses import json_response
from anaume.settings import TierSettings
from anaume.usage import current_usage
from model_server import admin
from model_server.caller_header import TakeCaller
from model_server.engine import Body, Engine, Reply
from model_server.scheduling.ticket import Terms


def create_app(engine: Engine, settings: TierSettings, on_stuck: Callable[[], None]) -> FastAPI:
    async def check_ready() -> None:
        engine.check_ready()

    app = create_base_app("anaume model server", lambda _: engine.running(on_stuck), check_ready)

    async def respond(request: Request, work: Callable[[Body, Terms], Awaitable[Reply]]) -> Response:
        visit, started = visit_of(request.scope), time.monotonic()
        timeout, left = (min(visit.timeout, each) for each in read_deadline(request.headers))
        body = Body(len(visit.body), lambda: decode_json(visit.body, request.headers))
        reply = await work(body, Terms(visit.caller, timeout, visit.arrived + left))
        queue, model = reply.queue_seconds, reply.model_seconds
        parts = {"tokenize": max(0, time.monotonic() - started - queue - model), "queue": queue, "model": model}
        timing = ", ".join(f"{name};dur={seconds * 1e3:.2f}" for name, seconds in parts.items())
        return Response(reply.json, media_type="application/json", headers={"server-timing": timing})

    @app.post("/inferences", **TASK_ROUTE)
    async def inferences(request: Request) -> Response:
        answer = partial(
            engine.answer,
            model=unquote(request.headers[MODEL_HEADER]) if MODEL_HEADER in request.headers else None,
            as_pipeline=PIPELINE_HEADER in request.headers,
            return_errors=returns_errors(request),
            usage=current_usage.get(),
        )
        return await run_cancellable(request, respond(request, answer))

    @app.post("/tokenize", **TOKENIZE_ROUTE)
    async def tokenize(request: Request) -> Response:
        return await run_cancellable(request, respond(request, partial(engine.tokenize, usage=current_usage.get())))

    @app.post("/decode", include_in_schema=False)
    async def decode(request: Request) -> Response:
        return await run_cancellable(request, respond(request, engine.decode))

    @app.get("/info", response_model=Info, summary="What is being served")
    async def info() -> Response:
        return json_response(engine.info(current_caller.get()))

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(engine.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    admin.add_routes(app, engine.registry, settings)
    app.add_middleware(Gate, settings.deadline_seconds)
    app.add_middleware(TakeCaller)
    app.add_middleware(RequestContext, "model", route_paths(app), engine.metrics.registry)
    return app
