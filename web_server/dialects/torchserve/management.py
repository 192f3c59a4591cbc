"""TorchServe's management API, for a port of its own."""

from fastapi import FastAPI, Request, Response

from anaume.api.service import StoredModel
from anaume.errors import InvalidRequest
from anaume.http.app import create_side_app
from anaume.http.responses import json_response
from web_server.admin import Admin, read_object
from web_server.dialects.sagemaker import listing


def create_app(admin: Admin) -> FastAPI:
    app = create_side_app(admin.check)

    @app.get("/models")
    async def models(request: Request) -> Response:
        return json_response(await listing(admin, request))

    @app.get("/models/{name}")
    @app.get("/models/{name}/{version}")
    async def describe(request: Request, name: str) -> Response:
        return json_response(
            [_described(each) for each in await admin.versions(name, request.path_params.get("version"))]
        )

    @app.post("/models")
    async def register(request: Request) -> Response:
        given = dict(request.query_params) if "url" in request.query_params else read_object(request)
        url, alias = given.get("url"), given.get("model_name", given.get("modelName"))
        if not (url and isinstance(url, str) and isinstance(alias, str | None)):
            raise InvalidRequest("'url' is required: a model in the store, as NAME, NAME.mar or NAME/VERSION.")
        path = url.removesuffix(".mar")
        model = await admin.change("load", model=alias or path.removeprefix("./").partition("/")[0] or path, path=path)
        return _status(f'Model "{model.name}" Version: {model.version} registered with 1 initial workers')

    @app.put("/models/{name}/{version}/set-default")
    async def set_default(name: str, version: str) -> Response:
        model = await admin.change("set-default", model=f"{name}:{version}")
        caveat = "" if model.saved else ", until a restart"
        return _status(f'Default version successfully updated for model "{name}" to "{version}"{caveat}')

    @app.put("/models/{name}")
    @app.put("/models/{name}/{version}")
    async def scale_workers(request: Request, name: str) -> Response:
        """Scripts call this straight after registering, and stop if it fails."""
        await admin.versions(name, request.path_params.get("version"))
        return _status(f'Model "{name}" is served by all the cores; there are no workers to scale')

    @app.delete("/models/{name}")
    @app.delete("/models/{name}/{version}")
    async def unregister(request: Request, name: str) -> Response:
        await admin.change("unload", model=":".join(request.path_params.values()))
        return _status(f'Model "{name}" unregistered')

    return app


def _status(text: str) -> Response:
    return json_response({"status": text})


def _described(model: StoredModel) -> dict[str, object]:
    """A version in memory is shown as one worker, since readiness checks look for that."""
    workers = [{"id": f"{model.name}:{model.version}", "status": "READY"}] if model.loaded else []
    return {
        "modelName": model.name,
        "modelVersion": model.version,
        "modelUrl": model.path,
        "runtime": "anaume",
        "minWorkers": len(workers),
        "maxWorkers": len(workers),
        "maxBatchDelay": 0,
        "workers": workers,
    }
