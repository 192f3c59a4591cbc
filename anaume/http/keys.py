"""API keys."""

import hashlib
import hmac
from collections.abc import Iterable

from pydantic import SecretStr
from starlette.datastructures import Headers

from anaume.errors import Unauthorized


class Keys:
    def __init__(self, keys: Iterable[SecretStr], called: str) -> None:
        self._called = called
        # Digests are all one length, so comparing them does not reveal a key's length either.
        self._digests = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys]

    def check(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offers = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        offered = [hashlib.sha256(offer.encode("latin-1")).digest() for offer in offers if offer]
        if not offered:
            raise Unauthorized(f"An {self._called} is needed; send 'Authorization: Bearer KEY' or 'X-API-Key: KEY'.")
        if not sum(hmac.compare_digest(offer, digest) for offer in offered for digest in self._digests):
            raise Unauthorized(f"The {self._called} is not valid.")
