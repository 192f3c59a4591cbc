"""JSON responses, and the one error shape."""

from collections.abc import Mapping

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from anaume.api.service import error_content
from anaume.errors import ApiError
from anaume.usage import current_usage

# In a request's scope: what writes its errors, when it speaks another dialect.
ERROR_SHAPE = "anaume.error_shape"


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def response_for(error: ApiError) -> Response:
    return json_response(error_content(error), error.status, error.headers)


def response_in_dialect(scope: Scope, error: ApiError) -> Response:
    current_usage.get().code = error.code
    response: Response = scope.get(ERROR_SHAPE, response_for)(error)
    return response
