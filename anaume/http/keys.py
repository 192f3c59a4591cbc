"""API keys."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from pydantic import SecretStr
from starlette.datastructures import Headers

from anaume.callers import UNNAMED, Caller
from anaume.errors import Unauthorized
from anaume.keys_file import NamedKey


class Keys:
    def __init__(self, keys: Iterable[SecretStr], called: str, named: Iterable[NamedKey] = ()) -> None:
        self._called = called
        # Keys are looked up by digest, so the time that a look-up takes tells nothing about any key.
        self._callers: dict[bytes, Caller] = {}
        for key, caller in [*((key, UNNAMED) for key in keys), *named]:
            digest = hashlib.sha256(key.get_secret_value().encode()).digest()
            self._callers[digest] = replace(caller, key_id=digest[:8].hex())

    def check(self, headers: Headers) -> Caller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offers = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        offered = [hashlib.sha256(offer.encode("latin-1")).digest() for offer in offers if offer]
        if not offered:
            raise Unauthorized(f"An {self._called} is needed; send 'Authorization: Bearer KEY' or 'X-API-Key: KEY'.")
        for digest in offered:
            if digest in self._callers:
                return self._callers[digest]
        raise Unauthorized(f"The {self._called} is not valid.")
