"""The model server's routes for listing, loading, unloading and switching models."""

from fastapi import FastAPI, Request, Response
from pydantic_core import to_json

from anaume.api.requests import parse_request
from anaume.api.service import LoadRequest, ManageRequest
from anaume.errors import ManagementOff
from anaume.http.body import is_on, read_json
from anaume.http.keys import Keys
from anaume.settings import TierSettings
from model_server.registry.registry import Registry


def add_routes(app: FastAPI, registry: Registry, settings: TierSettings) -> None:
    keys = Keys([settings.admin_key], "admin key") if settings.admin_key else None

    def check_allowed(request: Request) -> None:
        if keys:
            keys.check(request.headers)
        elif not settings.multi_model:
            raise ManagementOff

    def read(request: Request) -> object:
        check_allowed(request)
        return read_json(request)

    @app.get("/admin/models", include_in_schema=False)
    async def models(request: Request) -> Response:
        check_allowed(request)
        others = await registry.unlisted() if is_on(request, "all") else []
        return _answer({"models": [*map(registry.describe, registry), *others]})

    @app.post("/admin/load", include_in_schema=False)
    async def load(request: Request) -> Response:
        asked = parse_request(LoadRequest, read(request))
        return _answer(await registry.load(asked.model, asked.path))

    @app.post("/admin/unload", include_in_schema=False)
    async def unload(request: Request) -> Response:
        return _answer(await registry.unload(parse_request(ManageRequest, read(request)).model))

    @app.post("/admin/set-default", include_in_schema=False)
    async def set_default(request: Request) -> Response:
        return _answer(await registry.set_default(parse_request(ManageRequest, read(request)).model))


def _answer(content: object) -> Response:
    return Response(to_json(content, exclude_none=True), media_type="application/json")
