"""`{"inputs", "parameters"}`, answered in the shapes of the `transformers` pipeline."""

from typing import Any

from starlette.responses import Response

from anaume.api.pipeline import read_parameters
from anaume.api.service import error_content
from anaume.errors import ApiError, InvalidRequest
from anaume.http.responses import json_response
from web_server.dialects.base import BodyFormat, Dialect
from web_server.proxy import Fills

_FIELDS = ("score", "token", "token_str", "sequence")


def error_response(error: ApiError) -> Response:
    return json_response(error_content(error), 400 if error.status == 422 else error.status, error.headers)


def translate(content: dict[str, Any]) -> Fills:
    # 'options' steers Hugging Face's own hosting, and is ignored.
    if unknown := content.keys() - {"inputs", "parameters", "options"}:
        raise InvalidRequest(f"Unknown field {min(unknown)[:60]!r}; with 'inputs', options go in 'parameters'.")
    inputs, options = content["inputs"], read_parameters(content.get("parameters"))
    texts = inputs if isinstance(inputs, list) else [inputs]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidRequest("'inputs' must be a text, or a list of texts.")
    return Fills(texts, options, _shape)


def _shape(answers: list[dict[str, Any]]) -> object:
    return _sole_or_all([_sole_or_all([_candidates(mask) for mask in each["masks"]]) for each in answers])


def _candidates(mask: dict[str, Any]) -> list[dict[str, Any]]:
    return [{name: candidate[name] for name in _FIELDS} for candidate in mask["candidates"]]


def _sole_or_all(values: list[Any]) -> Any:
    """The pipeline drops a level that has one element, for masks and for texts alike."""
    return values[0] if len(values) == 1 else values


DIALECT = Dialect(
    error_response=error_response, body_format=BodyFormat(("inputs",), lambda content: "inputs" in content, translate)
)
