"""Tells which dialect a body on /invocations speaks. A native body is passed on unparsed."""

import re

from starlette.responses import Response
from starlette.types import Scope

from anaume.http.body import decode_json
from anaume.http.responses import ERROR_SHAPE
from web_server import records
from web_server.dialects import DIALECTS
from web_server.proxy import Exchange, Fills
from web_server.record_fields import request_in

_KEYS = {key for dialect in DIALECTS if dialect.body_format for key in dialect.body_format.keys}
# An early NUL means UTF-16 or UTF-32, in which the keys cannot be seen.
_MAY_BE_FOREIGN = re.compile(b'"(%b)"|^.{0,3}\0' % "|".join(map(re.escape, _KEYS)).encode())


async def answer(exchange: Exchange) -> Response:
    if records.declared(exchange.headers, exchange.transform_job):
        return await records.answer(exchange, _translate_record)
    return await answer_json(exchange)


async def answer_json(exchange: Exchange) -> Response:
    content = decode_json(exchange.body, exchange.headers) if _MAY_BE_FOREIGN.search(exchange.body) else None
    if fills := _translate(content, exchange.scope):
        return exchange.respond(await exchange.fill(fills))
    return await exchange.forward("inferences")


def _translate(content: object, scope: Scope) -> Fills | None:
    """None for a native body."""
    if isinstance(content, dict) and "text" not in content:
        for dialect in DIALECTS:
            if dialect.body_format and dialect.body_format.claims(content):
                scope.setdefault(ERROR_SHAPE, dialect.error_response)
                return dialect.body_format.translate(content)
    return None


def _translate_record(record: object) -> object:
    return _translate(request := request_in(record, _KEYS), {}) or request
