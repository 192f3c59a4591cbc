"""TorchServe's inference API and its errors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request, Response
from pydantic_core import to_json
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from anaume.errors import ApiError, UnreadableBody
from anaume.http.body import declares_json, decode_text, media_type
from anaume.http.responses import json_response
from anaume.limits import MAX_BODY_BYTES
from web_server.dialects.base import Dialect, Gateway
from web_server.dialects.torchserve import management, metrics
from web_server.proxy import Exchange

_ERRORS = {
    "unauthorized": (400, "InvalidKeyException"),
    "unknown_model": (404, "ModelNotFoundException"),
    "not_found": (404, "ResourceNotFoundException"),
    "method_not_allowed": (405, "MethodNotAllowedException"),
    "conflict": (409, "ConflictStatusException"),
    "default_version": (403, "InvalidModelVersionException"),
    "body_too_large": (413, "TooLongFrameException"),
    "overloaded": (503, "ServiceUnavailableException"),
    "unavailable": (503, "ServiceUnavailableException"),
}
# A text may well begin with "[MASK]" or a brace, but not with a quote inside a bracket.
_LOOKS_LIKE_JSON = re.compile(r"""\s*([\[{]\s*){1,2}["']""")
_LOOKS_LIKE_FORM = re.compile(rb"[\w.-]+=")
_MOST_FIELDS = 16


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.api_route("/predictions/{name}", methods=["POST", "PUT"], include_in_schema=False)
    @app.api_route("/predictions/{name}/{version}", methods=["POST", "PUT"], include_in_schema=False)
    async def predictions(request: Request) -> Response:
        model = ":".join(request.path_params.values())
        return await gateway.proxy.handle(request, lambda exchange: gateway.answer_json(_as_json(exchange)), model)


def apps_by_port(gateway: Gateway) -> dict[int, FastAPI]:
    apps = {}
    if port := gateway.settings.management_port:
        apps[port] = management.create_app(gateway.admin)
    if port := gateway.settings.metrics_port:
        apps[port] = metrics.create_app(gateway.scrape)
    return apps


def error_response(error: ApiError) -> Response:
    otherwise = (400, "BadRequestException") if error.status < 500 else (error.status, "InternalServerException")
    status, kind = _ERRORS.get(error.code, otherwise)
    return json_response({"code": status, "type": kind, "message": str(error)}, status, error.headers)


def _as_json(exchange: Exchange) -> Exchange:
    body = exchange.body
    if media_type(exchange.headers) == "multipart/form-data":
        body = _multipart_data(exchange)
    elif media_type(exchange.headers) == "application/x-www-form-urlencoded" and _LOOKS_LIKE_FORM.match(body):
        # curl gives this type to any body, so only one that starts with a field is a form. Latin-1 keeps the bytes.
        pairs = parse_qsl("&".join(body.decode("latin-1").split("&", _MOST_FIELDS)[:_MOST_FIELDS]), encoding="latin-1")
        body = _data([(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs])
    text = decode_text(body, exchange.headers)
    is_json = declares_json(exchange.headers) or _LOOKS_LIKE_JSON.match(text)
    native = text.encode() if is_json else to_json({"text": text.rstrip("\r\n")})
    return replace(exchange, body=native, headers={}, raises=True)


def _multipart_data(exchange: Exchange) -> bytes:
    fields: list[tuple[bytes | None, bytes]] = []

    def keep(part: Field | File) -> None:
        if len(fields) == _MOST_FIELDS:
            raise UnreadableBody(f"The form has over {_MOST_FIELDS} fields; send one, named 'data'.")
        if isinstance(part, File):
            part.file_object.seek(0)
        fields.append((part.field_name, part.file_object.read() if isinstance(part, File) else part.value or b""))

    boundary = parse_options_header(exchange.headers["content-type"])[1].get(b"boundary")
    try:
        parser = FormParser(
            "multipart/form-data", keep, keep, boundary=boundary, config={"MAX_MEMORY_FILE_SIZE": MAX_BODY_BYTES}
        )
        parser.write(exchange.body)
        parser.finalize()
    except FormParserError as error:
        raise UnreadableBody(f"The body is not a valid form: {error}") from None
    return _data(fields)


def _data(fields: Sequence[tuple[bytes | None, bytes]]) -> bytes:
    values = [value for name, value in fields if name in (b"data", b"body")]
    if len(values) != 1:
        raise UnreadableBody(
            "The form must have one field named 'data' or 'body', with a text or JSON. Send a bare text as text/plain."
        )
    return values[0]


DIALECT = Dialect(
    add_routes,
    error_response=error_response,
    error_prefixes=("/predictions/",),
    apps_by_port=apps_by_port,
)
