"""MLflow's scoring server, which answers with the best word alone."""

import io
from itertools import islice
from typing import Any

from fastapi import FastAPI, Request, Response

from anaume.csv_rows import read_rows
from anaume.errors import ApiError, InvalidRequest, LimitExceeded
from anaume.http.body import decode_json, decode_text, media_type
from anaume.http.responses import json_response
from anaume.limits import MAX_ARRAY_LENGTH
from web_server.dialects.base import BodyFormat, Dialect, Gateway
from web_server.proxy import Exchange, Fills

_OWN_KEYS = ("dataframe_split", "dataframe_records", "instances")
_KEYS = (*_OWN_KEYS, "inputs")
_ERRORS = {
    401: "UNAUTHENTICATED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/health", include_in_schema=False)
    async def health() -> Response:
        await gateway.check_ready()
        return Response("\n", media_type="application/json")

    @app.post("/model/{name}/{version}/invocations", include_in_schema=False)
    async def invocations(request: Request, name: str, version: str) -> Response:
        return await gateway.proxy.handle(
            request, _answer_any_form, name if version.lower() == "production" else f"{name}:{version}"
        )


def error_response(error: ApiError) -> Response:
    code = _ERRORS.get(error.status, "BAD_REQUEST" if error.status < 500 else "INTERNAL_ERROR")
    status = 400 if error.status == 422 else error.status
    return json_response({"error_code": code, "message": str(error)}, status, error.headers)


def translate(content: dict[str, Any]) -> Fills:
    keys = [key for key in _KEYS if key in content]
    if len(keys) != 1:
        raise InvalidRequest(f"The body must have exactly one of {', '.join(_KEYS)}.")
    data, params = content[keys[0]], content.get("params")
    if keys[0] == "dataframe_split":
        if not (isinstance(data, dict) and "data" in data):
            raise InvalidRequest("'dataframe_split' must be an object with 'columns' and 'data'.")
        data = data["data"]
    elif isinstance(data, dict):  # Columns, by name.
        data = next(iter(data.values()), None)
    rows = data if isinstance(data, list) else [data]
    # As in a data frame, the first row decides which column is first; the others may list theirs in any order.
    column = next(iter(rows[0]), None) if rows and isinstance(rows[0], dict) else None
    texts = [row.get(column) if isinstance(row, dict) else _first(row) for row in rows]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidRequest(f"Each row of '{keys[0]}' must have its text in the first column.")
    if not isinstance(params, dict | None):
        raise InvalidRequest("'params' must be an object.")
    # Of the pipeline's parameters, this is the only one that can change the best word.
    targets = (params or {}).get("targets")
    options = {"top_k": 1, "targets": [targets] if isinstance(targets, str) else targets}
    return Fills(texts, options, _shape)


def _shape(answers: list[dict[str, Any]]) -> object:
    words = [[mask["candidates"][0]["token_str"].strip() for mask in each["masks"]] for each in answers]
    return {"predictions": words[0] if len(words) == 1 else [_word_or_words(each) for each in words]}


async def _answer_any_form(exchange: Exchange) -> Response:
    """This route is MLflow's alone, so it can also take CSV and the bare frames of older clients."""
    content: Any
    if media_type(exchange.headers) == "text/csv":
        lines = io.StringIO(decode_text(exchange.body, exchange.headers), newline="")
        header, *records = list(islice(filter(None, read_rows(lines, "The body")), MAX_ARRAY_LENGTH + 2)) or [[]]
        if len(records) > MAX_ARRAY_LENGTH:
            raise LimitExceeded(f"The CSV has over the limit of {MAX_ARRAY_LENGTH:,} rows; split it.")
        if not records or "[MASK]" in header[0] or any(len(record) > len(header) for record in records):
            raise InvalidRequest("The CSV needs a header, then rows of no more columns. Quote a text that has commas.")
        content = {"instances": records}
    else:
        content = decode_json(exchange.body, exchange.headers)
    if not isinstance(content, dict):
        content = {"dataframe_records": content}
    elif "data" in content and "columns" in content:
        content = {"dataframe_split": content, "params": content.get("params")}
    return exchange.respond(await exchange.fill(translate(content)))


def _first(row: object) -> object:
    return next(iter(row), None) if isinstance(row, list) else row


def _word_or_words(words: list[str]) -> str | list[str]:
    return words[0] if len(words) == 1 else words


def _claims(content: dict[str, Any]) -> bool:
    """Texts alone in `inputs` are Hugging Face's, though MLflow's client sends a list of texts in just that way."""
    inputs = content.get("inputs")
    is_table = isinstance(inputs, dict) or (isinstance(inputs, list) and isinstance(_first(inputs), dict | list))
    return any(key in content for key in _OWN_KEYS) or (
        "inputs" in content and ("params" in content or (is_table and "parameters" not in content))
    )


DIALECT = Dialect(
    add_routes,
    open_paths=("/health",),
    error_response=error_response,
    error_prefixes=("/model/", "/health"),
    body_format=BodyFormat(_KEYS, _claims, translate),
)
