"""The headers that only the gateway and the model server exchange. The gateway passes on none from its callers."""

import json
import math
import time
from collections.abc import Mapping
from functools import lru_cache

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from anaume.callers import UNNAMED, Caller
from anaume.errors import InvalidRequest
from anaume.usage import Usage

# The model that the caller's URL named, percent-encoded.
MODEL_HEADER = "x-anaume-model"
# The caller's dialect expects the `transformers` pipeline's scores for targets of one token.
PIPELINE_HEADER = "x-anaume-pipeline"
# A named caller.
CALLER_HEADER = "x-anaume-caller"
# Stands for the request's API key, and does not reveal it.
KEY_ID_HEADER = "x-anaume-key-id"
# The gateway's timeout, and how many seconds of it are left.
DEADLINE_HEADER = "x-anaume-deadline"
# On a 429: the seconds of work that were in the request's way.
BACKLOG_HEADER = "x-anaume-backlog"
# What the model server learned about the request. The gateway does not parse a native one.
USAGE_HEADER = "x-anaume-usage"

# A longer name might not fit in a header.
_LONGEST_MODEL = 200
_CALLER = TypeAdapter(tuple[str, PositiveFloat, tuple[str, ...] | None])
_DEADLINE = TypeAdapter(tuple[PositiveFloat, float])


def caller_headers(caller: Caller) -> dict[str, str]:
    headers = {KEY_ID_HEADER: caller.key_id} if caller.key_id else {}
    if caller != UNNAMED:
        headers[CALLER_HEADER] = json.dumps([caller.name, caller.weight, caller.models])
    return headers


@lru_cache(1024)
def read_caller(header: str | None, key_id: str) -> Caller:
    try:
        return Caller(*_CALLER.validate_json(header), key_id) if header else Caller(UNNAMED.name, key_id=key_id)
    except ValidationError:
        raise InvalidRequest(f"The header {CALLER_HEADER} is for the gateway's use; leave it out.") from None


def usage_header(usage: Usage) -> bytes:
    model = usage.model[:_LONGEST_MODEL]
    return json.dumps(
        [usage.task, model, usage.tokens_needed, usage.tokens_read, usage.failed_items, usage.code]
    ).encode()


def read_usage(header: str) -> Usage:
    return Usage(*json.loads(header))


def deadline_headers(timeout: float, deadline: float) -> dict[str, str]:
    return {DEADLINE_HEADER: f"[{timeout},{deadline - time.monotonic():.3f}]"}


def read_deadline(headers: Mapping[str, str]) -> tuple[float, float]:
    """The gateway's timeout, and the seconds left."""
    if DEADLINE_HEADER not in headers:
        return math.inf, math.inf
    try:
        return _DEADLINE.validate_json(headers[DEADLINE_HEADER])
    except ValidationError:
        raise InvalidRequest(f"The header {DEADLINE_HEADER} is for the gateway's use; leave it out.") from None
