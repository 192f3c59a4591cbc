"""Takes the gateway's word for who the caller is. Only the gateway should be able to reach the model server."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from anaume.callers import current_caller
from anaume.http.between_tiers import CALLER_HEADER, KEY_ID_HEADER, read_caller


class TakeCaller:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            current_caller.set(read_caller(headers.get(CALLER_HEADER), headers.get(KEY_ID_HEADER, "")))
        await self._app(scope, receive, send)
