"""The model server's routes."""

import time
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from anaume.api.service import Info
from anaume.callers import current_caller
from anaume.http.app import create_base_app, route_paths
from anaume.http.between_tiers import (
    BACKLOG_HEADER,
    KIND_HEADER,
    MODEL_HEADER,
    PIPELINE_HEADER,
    RECORD_HEADER,
    read_deadline,
)
from anaume.http.body import decode_json
from anaume.http.cancellation import run_cancellable
from anaume.http.openapi import TASK_ROUTE, TOKENIZE_ROUTE
from anaume.http.request_context import RequestContext
from anaume.http.responses import json_response, response_for
from anaume.settings import TierSettings
from model_server import admin
from model_server.caller_header import TakeCaller
from model_server.engine import Body, Engine
from model_server.scheduling.admission import Full
from model_server.scheduling.reservation import Terms


def create_app(engine: Engine, settings: TierSettings, on_stuck: Callable[[], None]) -> FastAPI:
    async def check_ready() -> None:
        engine.check_ready()

    app = create_base_app("anaume model server", lambda _: engine.running(on_stuck), check_ready)

    async def respond(
        request: Request, work: Callable[[Body, Terms], Awaitable[tuple[bytes, float, float]]]
    ) -> Response:
        """`work` gives the answer, and its seconds in the queue and in the model."""
        timeout, left = (min(settings.deadline_seconds, each) for each in read_deadline(request.headers))
        terms = Terms(current_caller.get(), timeout, time.monotonic() + left, RECORD_HEADER in request.headers)

        async def answer(body: bytes) -> Response:
            started = time.monotonic()
            content, queue, model = await work(Body(len(body), lambda: decode_json(body, request.headers)), terms)
            parts = {"tokenize": max(0, time.monotonic() - started - queue - model), "queue": queue, "model": model}
            timing = ", ".join(f"{name};dur={seconds * 1e3:.2f}" for name, seconds in parts.items())
            return Response(content, media_type="application/json", headers={"server-timing": timing})

        try:
            return await run_cancellable(request, answer, settings.deadline_seconds)
        except Full as error:
            refusal = response_for(error)
            refusal.headers.update({BACKLOG_HEADER: f"{error.backlog_seconds:.3f}", KIND_HEADER: error.kind.value})
            return refusal

    @app.post("/inferences", **TASK_ROUTE)
    async def inferences(request: Request) -> Response:
        model = unquote(request.headers[MODEL_HEADER]) if MODEL_HEADER in request.headers else None

        async def work(body: Body, terms: Terms) -> tuple[bytes, float, float]:
            reply = await engine.answer(body, model, PIPELINE_HEADER in request.headers, terms)
            return reply.json, reply.queue_seconds, reply.model_seconds

        return await respond(request, work)

    @app.post("/tokenize", **TOKENIZE_ROUTE)
    async def tokenize(request: Request) -> Response:
        async def work(body: Body, terms: Terms) -> tuple[bytes, float, float]:
            return await engine.tokenize(body, terms), 0, 0

        return await respond(request, work)

    @app.get("/info", response_model=Info, summary="What is being served")
    async def info() -> Response:
        return json_response(engine.info(current_caller.get()))

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(engine.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    admin.add_routes(app, engine.registry, settings)
    app.add_middleware(TakeCaller)
    app.add_middleware(RequestContext, "model", route_paths(app), engine.metrics.registry)
    return app
