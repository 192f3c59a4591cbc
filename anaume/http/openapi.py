"""OpenAPI for routes that read their own bodies, which FastAPI therefore cannot describe."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from anaume import limits
from anaume.api.requests import TokenizeRequest
from anaume.api.service import ErrorAnswer, LoadRequest, ManageRequest, StoredModel, StoredModels, TokenizeAnswer
from anaume.api.tasks import REQUESTS, RETURN_ERRORS, Answer

_REFERENCE = "#/components/schemas/{model}"
_ERRORS = {
    400: "The body cannot be read as JSON.",
    401: "The API key is missing or wrong.",
    404: "No such model.",
    413: "The body is too large.",
    415: "The content type or charset is not supported.",
    422: "The request is invalid, or over a limit.",
    429: "At capacity. Retry after `Retry-After` seconds.",
    500: "The backend failed.",
    503: "The model server is away.",
    504: "The deadline passed.",
}
_SENTENCE = "お爺さんは森に狩りへ出かける"
_EXAMPLES = {
    "[MASK] in the text": {"text": "冬になると、山に[MASK]が降る。"},
    "A token's position": {"text": _SENTENCE, "mask_index": 7},
    "A span of characters": {"text": _SENTENCE, "span": [7, 9], "top_k": 3},
    "Several masks": {"text": "[MASK]で[MASK]を買う"},
    "Your own candidates": {"text": "それは[MASK]な結果だった。", "targets": ["以外", "意外"]},
    "Several masks together": {"text": "[MASK][MASK]へ行く", "joint": True},
    "Whole words": {"text": "日本の首都は[MASK]です。", "whole_word": True},
    "Score a text": {"task": "score", "text": "犬が走る。"},
    "Rank texts": {"task": "rank", "texts": ["太が走る。", "犬が走る。"], "priors": [-0.9, -1.2], "weight": 0.35},
    "Rank replies, cheaply": {
        "task": "rank",
        "prefix": "天気はどう？",
        "texts": ["今日は飴です。", "今日は雨です。"],
        "approximate": True,
    },
    "Correct a text": {"task": "correct", "text": "毎朝コ一ヒーを飲む。"},
    "A sparse vector": {"task": "sparse", "text": "駅はどこですか。", "top_k": 128},
    "An array": [{"text": "空は[MASK]。"}, {"text": "Paris is the [MASK] of France."}],
}


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorAnswer, "description": _ERRORS[status]} for status in statuses}


def _post(summary: str, schema: dict[str, Any], examples: dict[str, Any], answer: Any) -> dict[str, Any]:
    content = {"schema": schema, "examples": {name: {"value": value} for name, value in examples.items()}}
    return {
        "summary": summary,
        "response_model": answer,
        "responses": error_responses(*_ERRORS),
        "openapi_extra": {"requestBody": {"required": True, "content": {"application/json": content}}},
    }


def _reference(model: type[BaseModel]) -> dict[str, Any]:
    return {"$ref": _REFERENCE.format(model=model.__name__)}


_REQUESTS = [_reference(request) for request in REQUESTS.values()]
_ARRAY = {"type": "array", "items": {"anyOf": _REQUESTS}, "maxItems": limits.MAX_ARRAY_LENGTH}
TASK_ROUTE = _post(
    "Fill in blanks, score, rank or correct texts, or make sparse vectors",
    {"anyOf": [*_REQUESTS, _ARRAY]},
    _EXAMPLES,
    Answer | list[Answer | ErrorAnswer],
)
TASK_ROUTE["openapi_extra"]["parameters"] = [
    {
        "name": RETURN_ERRORS,
        "in": "query",
        "description": "In an array, give each bad item its error in place of its answer.",
        "schema": {"type": "boolean"},
    },
    {
        "name": "X-Request-Timeout",
        "in": "header",
        "description": "Your own deadline, in seconds.",
        "schema": {"type": "number", "exclusiveMinimum": 0},
    },
]
TOKENIZE_ROUTE = _post(
    "List a text's tokens", _reference(TokenizeRequest), {"A sentence": {"text": _SENTENCE}}, TokenizeAnswer
)


_ADMIN_ERRORS = {
    400: _ERRORS[400],
    401: "The admin key is missing or wrong.",
    404: _ERRORS[404],
    409: "The version is already loaded, or is the default one.",
    422: "The request or the bundle is invalid.",
    503: _ERRORS[503],
    507: "The memory budget has no room.",
}


def _admin(summary: str, request: type[BaseModel] | None = None) -> dict[str, Any]:
    route = _post(summary, _reference(request), {"A version": {"model": "news:2"}}, StoredModel) if request else {}
    statuses = _ADMIN_ERRORS if request else (401, 503)
    errors = {status: {"model": ErrorAnswer, "description": _ADMIN_ERRORS[status]} for status in statuses}
    return {"summary": summary, "response_model": StoredModels} | route | {"responses": errors, "tags": ["admin"]}


ADMIN_ROUTES = {
    "models": _admin("List the versions being served, and with ?all=true the rest of the store"),
    "load": _admin("Load a version from the store", LoadRequest),
    "unload": _admin("Unload a version", ManageRequest),
    "set-default": _admin("Make a version the one that its name alone means", ManageRequest),
}


def complete_schema(app: FastAPI, keyed: bool) -> None:
    """Add the request types that the routes refer to, and the ways to send a key."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        managing = [
            operation for path in ADMIN_ROUTES for operation in schema["paths"].get(f"/admin/{path}", {}).values()
        ]
        kinds: list[type[BaseModel]] = [*REQUESTS.values(), TokenizeRequest]
        kinds += [LoadRequest, ManageRequest] if managing else []
        _, requests = models_json_schema([(each, "validation") for each in kinds], ref_template=_REFERENCE)
        schema["components"]["schemas"] |= requests["$defs"]
        operations = (operation for path in schema["paths"].values() for operation in path.values())
        for operation in [each for each in operations if "401" in each["responses"]] if keyed else managing:
            operation["security"] = [{"bearer": []}, {"header": []}]
            schema["components"]["securitySchemes"] = {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            }
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
