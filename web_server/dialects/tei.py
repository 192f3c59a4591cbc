"""`/embed_sparse`, the route of Hugging Face's Text Embeddings Inference for sparse vectors."""

from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from anaume.api.requests import parse_request
from anaume.errors import ApiError, InvalidRequest, Refusal
from anaume.http.body import decode_json
from anaume.http.responses import json_response
from anaume.limits import MAX_TEXT_CHARS
from web_server.dialects.base import Dialect, Gateway
from web_server.proxy import Exchange, Fills

_ROUTE = "/embed_sparse"
# For each status here, TEI's status and type of error.
_ERRORS = {422: (413, "Validation"), 429: (429, "Overloaded"), 500: (424, "Backend"), 503: (503, "Unhealthy")}


class _Body(BaseModel):
    inputs: Any
    truncate: bool | None = None
    truncation_direction: Literal["right", "left", "Right", "Left"] = "right"
    prompt_name: str | None = None


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.post(_ROUTE, include_in_schema=False)
    async def embed_sparse(request: Request) -> Response:
        return await gateway.proxy.handle(request, _answer, request.query_params.get("model_name"))


def error_response(error: ApiError) -> Response:
    status, kind = _ERRORS.get(error.status, (error.status, "Validation" if error.status < 500 else "Backend"))
    status, kind = {"empty": (400, "Empty"), "malformed": (422, kind)}.get(error.code, (status, kind))
    return json_response({"error": str(error), "error_type": kind}, status, error.headers)


async def _answer(exchange: Exchange) -> Response:
    content = decode_json(exchange.body, exchange.headers)
    fields = content.items() if isinstance(content, dict) else ()
    try:  # TEI ignores the fields that it does not know.
        body = parse_request(_Body, {name: value for name, value in fields if name in _Body.model_fields})
        texts = body.inputs if isinstance(body.inputs, list) else [body.inputs]
        if not all(isinstance(text, str) for text in texts):
            raise InvalidRequest("'inputs' must be a text, or a list of texts.")
    except InvalidRequest as error:
        raise Refusal(422, "malformed", str(error)) from None
    if not texts or not all(map(str.strip, texts)):
        raise Refusal(400, "empty", "`inputs` cannot be empty")
    long_text = "keep_end" if body.truncation_direction.lower() == "left" else "keep_start"
    if body.truncate is False:
        long_text = "refuse"
    else:
        texts = [text[-MAX_TEXT_CHARS:] if long_text == "keep_end" else text[:MAX_TEXT_CHARS] for text in texts]
    options = {"task": "sparse", "long_text": long_text, "prompt_name": body.prompt_name or ""}
    return exchange.respond(await exchange.fill(Fills(texts, options, _shape)))


def _shape(answers: list[dict[str, Any]]) -> object:
    entries = (zip(each["indices"], each["values"], strict=True) for each in answers)
    return [[{"index": index, "value": value} for index, value in each] for each in entries]


DIALECT = Dialect(add_routes, error_response=error_response, error_prefixes=(_ROUTE,))
