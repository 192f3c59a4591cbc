"""JSON responses, and the one error shape."""

from collections.abc import Mapping

from pydantic_core import to_json
from starlette.responses import Response

from anaume.errors import ApiError
from anaume.logs import request_id

# Between the tiers only: how many seconds of work the model server held when it refused a request.
BACKLOG_HEADER = "x-anaume-backlog"


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def error_response(status: int, code: str, message: str, headers: Mapping[str, str] | None) -> Response:
    return json_response({"error": message, "code": code, "request_id": request_id.get()}, status, headers)


def response_for(error: ApiError) -> Response:
    return error_response(error.status, error.code, str(error), error.headers)
