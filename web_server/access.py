"""The checks before a request reaches a route: which dialect it belongs to, and its API key."""

from collections.abc import Callable, Collection, Mapping

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from anaume.callers import current_caller
from anaume.errors import ApiError, Forbidden
from anaume.http.keys import Keys
from anaume.http.responses import ERROR_SHAPE

ErrorShape = Callable[[ApiError], Response]


class PostToRoot:
    """Hugging Face's client posts to the URL that it is given, and looks for /health and /info below that URL.

    The path changes before anything reads it, because "/" is otherwise open to all and left out of the log.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"] == "/":
            scope["path"] = "/invocations"
        await self._app(scope, receive, send)


class DialectRouter:
    """Chooses the app by the port, and the shape of errors by the port or the path."""

    def __init__(
        self,
        app: ASGIApp,
        by_prefix: Mapping[tuple[str, ...], ErrorShape],
        by_port: Mapping[int, tuple[ASGIApp, ErrorShape]],
    ) -> None:
        self._app, self._by_prefix, self._by_port = app, by_prefix, by_port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            if (server := scope.get("server")) and server[1] in self._by_port:
                app, scope[ERROR_SHAPE] = self._by_port[server[1]]
            else:
                for prefixes, shape in self._by_prefix.items():
                    if scope["path"].startswith(prefixes):
                        scope[ERROR_SHAPE] = shape
        await app(scope, receive, send)


class RequireKey:
    """Guards every path that is not listed as open, so that a new route is guarded by default."""

    def __init__(self, app: ASGIApp, keys: Keys, open_paths: Collection[str]) -> None:
        self._app, self._keys, self._open_paths = app, keys, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in self._open_paths:
            current_caller.set(self._keys.check(Headers(scope=scope)))
        await self._app(scope, receive, send)


def check_sees_every_model() -> None:
    if current_caller.get().models is not None:
        raise Forbidden("This key is limited to some models, and this route concerns all of them.")
