"""SageMaker's routes beyond /ping and /invocations: Batch Transform's settings, and multi-model endpoints."""

from fastapi import FastAPI, Request, Response

from anaume.api.service import StoredModel
from anaume.errors import InvalidRequest
from anaume.http.responses import json_response
from web_server.access import check_sees_every_model
from web_server.admin import Admin, read_object
from web_server.dialects.base import Dialect, Gateway

# One request already fills the batches. This is the smallest payload that SageMaker allows.
_EXECUTION_PARAMETERS = {"MaxConcurrentTransforms": 1, "BatchStrategy": "MULTI_RECORD", "MaxPayloadInMB": 1}


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    admin = gateway.admin

    def check_allowed(request: Request) -> None:
        if not gateway.settings.multi_model:  # SageMaker sends no key, and lets no caller reach these routes.
            admin.check(request)
        else:
            check_sees_every_model()

    @app.get("/execution-parameters", include_in_schema=False)
    async def execution_parameters() -> Response:
        return json_response(_EXECUTION_PARAMETERS)

    @app.post("/models/{name:path}/invoke", include_in_schema=False)
    async def invoke(request: Request, name: str) -> Response:
        return await gateway.proxy.handle(request, gateway.answer, name)

    @app.post("/models", include_in_schema=False)
    async def load(request: Request) -> Response:
        check_allowed(request)
        content = read_object(request)
        name, url = content.get("model_name"), content.get("url")
        if not (name and url and isinstance(name, str) and isinstance(url, str)):
            raise InvalidRequest("The body needs 'model_name', and a folder as 'url'.")
        return json_response(_summary(await admin.change("load", model=name, path=url)))

    @app.get("/models", include_in_schema=False)
    async def models(request: Request) -> Response:
        check_allowed(request)
        return json_response(await listing(admin, request))

    @app.get("/models/{name:path}", include_in_schema=False)
    async def describe(request: Request, name: str) -> Response:
        check_allowed(request)
        return json_response(_summary((await admin.versions(name, None))[0]))

    @app.delete("/models/{name:path}", include_in_schema=False)
    async def unload(request: Request, name: str) -> Response:
        check_allowed(request)
        return json_response(_summary(await admin.change("unload", model=name)))


async def listing(admin: Admin, request: Request) -> dict[str, object]:
    """TorchServe's list has the same shape."""
    limit, start = (request.query_params.get(name) or "0" for name in ("limit", "next_page_token"))
    if not all(number.isdecimal() and len(number) < 10 for number in (limit, start)):
        raise InvalidRequest("'limit' and 'next_page_token' must be whole numbers.")
    models = [_summary(model) for model in await admin.models() if model.default]
    end = int(start) + min(int(limit) or 100, 100)
    return {"models": models[int(start) : end]} | ({"nextPageToken": str(end)} if end < len(models) else {})


def _summary(model: StoredModel) -> dict[str, str]:
    return {"modelName": model.name, "modelUrl": model.path}


DIALECT = Dialect(add_routes)
