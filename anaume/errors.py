"""One exception tree. Every message names the cause, and the remedy if there is one."""

import math
from collections.abc import Mapping
from typing import Any


class AnaumeError(Exception):
    """A failure that the user can act on, shown without a traceback."""

    exit_code = 1


class ServiceError(AnaumeError):
    """A client's call failed. `status` is None unless the request was refused."""

    def __init__(
        self, message: str, status: int | None = None, code: str = "unreachable", request_id: str = ""
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.request_id = status, code, request_id
        self.answers: list[Any] = []
        """What `fill_many` or its like had finished before the failure, for the first so many requests."""


class BundleError(AnaumeError):
    """A bundle is missing, damaged, too new, or fails its self-check."""


class NoAccelerator(AnaumeError):
    """The Neuron SDK or a NeuronCore is not there."""


class TraceError(AnaumeError):
    """A checkpoint cannot be made into a bundle."""


class Disagreement(TraceError):
    """A bundle's scores are too far from those of transformers."""

    def __init__(self, message: str, finding: str = "") -> None:
        super().__init__(message)
        self.finding = finding


class DownloadError(TraceError):
    """The Hub did not give the checkpoint."""

    exit_code = 3


class ApiError(AnaumeError):
    """A failure that is answered over HTTP, with this status and stable code."""

    status = 500
    code = "internal_error"
    headers: Mapping[str, str] = {}


class Refusal(ApiError):
    """An error whose status and code come from elsewhere, such as the model server."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}


class UnreadableBody(ApiError):
    status, code = 400, "unreadable_body"


class Unauthorized(ApiError):
    status, code = 401, "unauthorized"
    headers: Mapping[str, str] = {"WWW-Authenticate": "Bearer"}


class Forbidden(ApiError):
    status, code = 403, "forbidden"


class ManagementOff(ApiError):
    status, code = 403, "management_off"

    def __init__(self) -> None:
        super().__init__("Management calls are off. To allow them, set ANAUME_ADMIN_KEY on both servers.")


class UnknownModel(ApiError):
    status, code = 404, "unknown_model"


class Conflict(ApiError):
    status, code = 409, "conflict"


class DefaultVersion(Conflict):
    code = "default_version"


class BodyTooLarge(ApiError):
    status, code = 413, "body_too_large"


class UnsupportedMediaType(ApiError):
    status, code = 415, "unsupported_media_type"


class InvalidRequest(ApiError):
    status, code = 422, "invalid_request"


class LimitExceeded(InvalidRequest):
    code = "limit_exceeded"


class NotFinite(InvalidRequest):
    """The model works, but its numbers overflow on this input. A retry would fail in the same way."""

    code = "not_finite"


class BadBundle(InvalidRequest):
    code = "bad_bundle"


class Overloaded(ApiError):
    status, code = 429, "overloaded"

    def __init__(self, backlog_seconds: float = 1.0, cause: str = "") -> None:
        self.backlog_seconds = backlog_seconds
        # Halfway through the backlog the queue has room again, and the model is not yet idle.
        self.retry_after = max(1, math.ceil(backlog_seconds / 2))
        super().__init__(f"The service is at capacity; retry in {self.retry_after} s. {cause}".rstrip())
        self.headers = {"Retry-After": str(self.retry_after)}


class CallerGone(ApiError):
    """Nobody receives this answer; it exists for logs and metrics, under nginx's number."""

    status, code = 499, "caller_gone"


class InferenceFailed(ApiError):
    code = "inference_failed"


class Unavailable(ApiError):
    status, code = 503, "unavailable"


class DeadlineExceeded(ApiError):
    status, code = 504, "deadline_exceeded"


class NoRoom(ApiError):
    status, code = 507, "no_room"
