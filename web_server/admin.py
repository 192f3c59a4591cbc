"""Management calls: checks the admin key, and passes them on to the model server."""

import asyncio
import json
from contextlib import suppress
from typing import Any, Literal

import httpx
from fastapi import FastAPI, Request, Response
from pydantic import SecretStr

from anaume.api.service import StoredModel
from anaume.errors import InvalidRequest, ManagementOff, Unavailable, UnknownModel
from anaume.http.body import is_on, read_json
from anaume.http.keys import Keys
from anaume.http.openapi import ADMIN_ROUTES
from web_server.proxy import checked, relay
from web_server.upstream import OUTCOME_UNKNOWN, Upstream

Change = Literal["load", "unload", "set-default"]

_FIRST_ANSWER_SECONDS, _PROBE_SECONDS = 10, 1


class Admin:
    def __init__(self, upstream: Upstream, key: SecretStr | None, patience: float) -> None:
        """`patience` is how many seconds the model server may stay silent during a call."""
        self._upstream, self._patience = upstream, patience
        self.is_on = bool(key)
        self._keys = Keys([key], "admin key") if key else None
        self._headers = {"x-api-key": key.get_secret_value()} if key else {}

    def check(self, request: Request) -> None:
        if not self._keys:
            raise ManagementOff
        self._keys.check(request.headers)

    async def send(self, method: str, route: str, content: object = None) -> httpx.Response:
        """There is no deadline, because loading a large model can take minutes. But the model server must be alive."""
        # A call that is sent to a frozen model server would still take effect when that thaws.
        if not await self._answers_within(seconds := min(self._patience, _FIRST_ANSWER_SECONDS)):
            raise Unavailable(f"The model server did not answer within {seconds:g} s, so nothing was changed.")
        body = b"" if content is None else json.dumps(content).encode()
        call = asyncio.create_task(self._upstream.send(method, f"admin/{route}", body, self._headers))
        silence = asyncio.create_task(self._wait_for_silence())
        try:
            await asyncio.wait((call, silence), return_when=asyncio.FIRST_COMPLETED)
            if call.done():
                return call.result()
            outcome = "" if method == "GET" else f" {OUTCOME_UNKNOWN}"
            raise Unavailable(f"The model server has not answered for {self._patience:g} s.{outcome}")
        finally:
            call.cancel()
            silence.cancel()

    async def change(self, change: Change, **fields: str) -> StoredModel:
        return StoredModel.model_validate_json(checked(await self.send("POST", change, fields)).content)

    async def models(self) -> list[StoredModel]:
        return [StoredModel.model_validate(each) for each in checked(await self.send("GET", "models")).json()["models"]]

    async def versions(self, name: str, version: str | None) -> list[StoredModel]:
        """The default one, the one named, or "all"."""
        found = [
            model
            for model in await self.models()
            if model.name == name and (model.default if version is None else version in ("all", model.version))
        ]
        if not found:
            raise UnknownModel(f"There is no model {':'.join(filter(None, (name, version)))[:200]!r}.")
        return found

    async def _answers_within(self, seconds: float) -> bool:
        """Any status will do: a model server that is unhealthy may need this very call to recover."""
        try:
            await asyncio.wait_for(self._upstream.send("GET", "ping"), seconds)
        except asyncio.TimeoutError:
            return False
        return True

    async def _wait_for_silence(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            with suppress(Unavailable):  # A model server that drains refuses connections, but still answers the call.
                if not await self._answers_within(self._patience):
                    return


def read_object(request: Request) -> dict[str, Any]:
    content = read_json(request)
    if not isinstance(content, dict):
        raise InvalidRequest("The body must be a JSON object.")
    return content


def add_routes(app: FastAPI, admin: Admin) -> None:
    async def models(request: Request) -> Response:
        admin.check(request)
        return relay(await admin.send("GET", "models?all=true" if is_on(request, "all") else "models"))

    async def change(request: Request) -> Response:
        admin.check(request)
        return relay(await admin.send("POST", request.url.path.rpartition("/")[2], read_object(request)))

    for name, described in ADMIN_ROUTES.items():
        route, method = (models, "GET") if name == "models" else (change, "POST")
        app.add_api_route(
            f"/admin/{name}", route, methods=[method], name=name, include_in_schema=admin.is_on, **described
        )
