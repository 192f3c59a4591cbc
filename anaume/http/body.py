"""Decodes a request's body as text or JSON."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request

from anaume import limits
from anaume.api.requests import unique_fields
from anaume.api.tasks import RETURN_ERRORS
from anaume.encoding import codec_named, codec_of
from anaume.errors import InvalidRequest, LimitExceeded, UnreadableBody, UnsupportedMediaType
from anaume.http.gate import visit_of

# The types that curl, fetch() and boto3 send by default. A body with one of these is read as JSON.
_DEFAULT_TYPES = {"", "application/x-www-form-urlencoded", "text/plain", "application/octet-stream"}
# Only these are allowed, because Python's other codecs include some that interpret escapes or take quadratic time.
_CHARSETS = {"utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "ascii", "latin_1"}
_CHARSETS |= {"cp932", "euc_jp", "iso2022_jp", "cp1252", "euc_kr", "cp949", "gb2312", "gbk", "gb18030", "big5"}
_CHARSET_PARAMETER = re.compile(r'[;\s]charset ?= ?"?([^";\s]{1,60})', re.IGNORECASE)


def read_json(request: Request) -> Any:
    return decode_json(visit_of(request.scope).body, request.headers)


def decode_json(body: bytes, headers: Mapping[str, str]) -> Any:
    _check_json_type(headers)
    text = decode_text(body, headers)
    if not text.strip():
        raise UnreadableBody('The body is empty; send JSON, such as {"text": "空は[MASK]。"}.')
    _check_structure(text)
    try:
        return json.loads(text, parse_constant=_constant, object_pairs_hook=unique_fields)
    except json.JSONDecodeError as error:
        raise UnreadableBody(f"The body is not valid JSON: {error}.") from None
    except ValueError:
        raise UnreadableBody("The body has a number with too many digits.") from None


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def declares_json(headers: Mapping[str, str]) -> bool:
    return media_type(headers).endswith(("/json", "+json"))


def _check_json_type(headers: Mapping[str, str]) -> None:
    if not declares_json(headers) and (declared := media_type(headers)) not in _DEFAULT_TYPES:
        raise UnsupportedMediaType(f"Content-Type {declared[:60]!r} is not supported; send application/json.")


def declared_codec(headers: Mapping[str, str]) -> str | None:
    if (coding := headers.get("content-encoding", "identity")).lower() != "identity":
        raise UnsupportedMediaType(f"Content-Encoding {coding[:60]!r} is not supported; send plain bytes.")
    if not (parameter := _CHARSET_PARAMETER.search(headers.get("content-type", ""))):
        return None
    charset = parameter[1].lower()
    if (codec := codec_named(charset)) not in _CHARSETS:
        raise UnsupportedMediaType(f"The charset {charset!r} is not supported; send UTF-8.")
    return codec


def decode_text(body: bytes, headers: Mapping[str, str]) -> str:
    return decode_as(body, codec_of(body, declared_codec(headers)))


def decode_as(body: bytes, codec: str) -> str:
    try:
        return body.decode(codec)
    except UnicodeError as error:
        raise UnreadableBody(
            f"The body is not valid {codec} at byte {getattr(error, 'start', 0)}. Send UTF-8, or declare "
            "the charset, as in 'Content-Type: application/json; charset=Shift_JIS'."
        ) from None


def _check_structure(text: str) -> None:
    """Limits depth and size before parsing, because json.loads blocks the event loop, and so the health checks."""
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    too_many = f"The body has over {limits.MAX_JSON_VALUES:,} JSON values; split the request."
    if unescaped.count('"') > 4 * limits.MAX_JSON_VALUES:
        raise LimitExceeded(too_many)
    outside_strings = "".join(unescaped.split('"')[::2])
    depth = 0
    for count, mark in enumerate(re.finditer(r"[\[\]{},]", outside_strings)):
        depth += (mark[0] in "[{") - (mark[0] in "]}")
        if depth > limits.MAX_JSON_DEPTH:
            raise LimitExceeded(f"The JSON is nested deeper than the limit of {limits.MAX_JSON_DEPTH}.")
        if count > limits.MAX_JSON_VALUES:
            raise LimitExceeded(too_many)


def _constant(name: str) -> float:
    if name == "-Infinity":  # Python writes the log of zero this way, and it is a valid prior.
        return -math.inf
    raise UnreadableBody(f"The body is not valid JSON: {name} is not a JSON number.")


def returns_errors(request: Request) -> bool:
    return is_on(request, RETURN_ERRORS)


def is_on(request: Request, parameter: str) -> bool:
    if (asked := request.query_params.get(parameter, "false").lower()) not in ("true", "false", "1", "0"):
        raise InvalidRequest(f"{parameter!r} must be true or false.")
    return asked in ("true", "1")
