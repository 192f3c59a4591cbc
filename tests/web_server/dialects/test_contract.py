"""A dialect's row in the table is all that the gateway needs to know of it."""

import httpx
import pytest
from fastapi import Request, Response

from anaume.settings import GatewaySettings
from web_server import app
from web_server.dialects.base import Dialect
from web_server.proxy import Fills


def add_routes(routes, gateway):
    async def best_word(exchange):
        (answer,) = await exchange.fill(Fills([exchange.body.decode()], {}))
        return Response(answer["labels"][0])

    @routes.post("/plain/word")
    async def word(request: Request):
        return await gateway.proxy.handle(request, best_word)

    routes.add_api_route("/plain/alive", lambda: "yes")


PLAIN = Dialect(
    add_routes,
    open_paths=("/plain/alive",),
    error_response=lambda error: Response(f"no: {error.code}", error.status),
    error_prefixes=("/plain/",),
)


@pytest.mark.anyio
async def test_a_new_dialect_gets_its_routes_open_paths_and_errors(service, monkeypatch):
    monkeypatch.setattr(app, "DIALECTS", (*app.DIALECTS, PLAIN))
    settings = GatewaySettings(ENDPOINT_URL=f"{service.url}/invocations", api_keys=["key"])
    gateway = httpx.ASGITransport(app.create_app(settings, httpx.AsyncHTTPTransport()))
    native = service.client.post("/invocations", json={"text": "雨が[MASK]"}).json()
    async with httpx.AsyncClient(transport=gateway, base_url="http://gateway") as client:
        assert (await client.get("/plain/alive")).json() == "yes"
        assert (await client.post("/plain/word", content="雨が[MASK]")).text == "no: unauthorized"
        client.headers["x-api-key"] = "key"
        assert (await client.post("/plain/word", content="雨が[MASK]")).text == native["labels"][0]
        assert (await client.post("/plain/word", content="雨")).text == "no: invalid_request"
