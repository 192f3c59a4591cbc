"""API keys."""

import hashlib
import hmac
from collections.abc import Collection, Iterable

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from anaume.errors import Unauthorized


class Keys:
    def __init__(self, keys: Iterable[SecretStr]) -> None:
        # Digests are all one length, so comparing them does not reveal a key's length either.
        self._digests = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys]

    def check(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offers = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        offered = [hashlib.sha256(offer.encode("latin-1")).digest() for offer in offers if offer]
        if not offered:
            raise Unauthorized("An API key is needed; send 'Authorization: Bearer KEY' or 'X-API-Key: KEY'.")
        if not sum(hmac.compare_digest(offer, digest) for offer in offered for digest in self._digests):
            raise Unauthorized("The API key is not valid.")


class RequireKey:
    """Guards every path that is not listed as open, so that a new route is guarded by default."""

    def __init__(self, app: ASGIApp, keys: Keys, open_paths: Collection[str]) -> None:
        self._app, self._keys, self._open_paths = app, keys, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in self._open_paths:
            self._keys.check(Headers(scope=scope))
        await self._app(scope, receive, send)
