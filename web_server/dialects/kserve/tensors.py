"""The Open Inference Protocol's messages, in JSON and with Triton's binary tensor extension."""

import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, NonNegativeInt, ValidationError
from pydantic_core import to_json
from starlette.responses import Response

from anaume.api.requests import check_array_length
from anaume.errors import BodyTooLarge, InvalidRequest, UnreadableBody
from anaume.http.body import decode_json
from anaume.limits import MAX_BODY_BYTES
from web_server.proxy import Exchange

_JSON_LENGTH = "inference-header-content-length"
_LENGTH = struct.Struct("<I")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class _Named(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class _Input(_Named):
    shape: list[NonNegativeInt]
    datatype: str
    data: list[Any] | None = None


class Message(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[_Input]
    outputs: list[_Named] | None = None


class Output(NamedTuple):
    datatype: str
    shape: list[int]
    data: Sequence[Any]


def read_message(exchange: Exchange) -> tuple[Message, dict[str, list[str]]]:
    """The message, and the strings in each of its inputs."""
    body = _decompressed(exchange)
    declared = exchange.headers.get(_JSON_LENGTH, str(len(body)))
    if not (declared.isdecimal() and len(declared) < 10 and int(declared) <= len(body)):
        raise UnreadableBody(f"Inference-Header-Content-Length must be a number of bytes, up to {len(body):,}.")
    try:
        message = Message.model_validate(decode_json(body[: int(declared)], {}))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidRequest(
            f"In the request, {'.'.join(map(str, problem['loc'])) or 'the body'}: {problem['msg']}."
        ) from None
    binary, inputs = memoryview(body)[int(declared) :], {}
    for tensor in message.inputs:
        name = f"The input {tensor.name[:60]!r}"
        if tensor.name in inputs:
            raise InvalidRequest(f"{name} occurs twice.")
        if tensor.datatype != "BYTES" or len(tensor.shape) not in (1, 2) or min(tensor.shape) > 1 < len(tensor.shape):
            raise InvalidRequest(f"{name} must be texts, not token ids: datatype BYTES, with the shape [n] or [n, 1].")
        check_array_length(count := math.prod(tensor.shape))
        if (size := (tensor.parameters or {}).get("binary_data_size")) is None:
            values = [each for row in tensor.data or [] for each in (row if isinstance(row, list) else [row])]
        elif not isinstance(size, int) or not 0 <= size <= len(binary):
            raise UnreadableBody(f"{name} has a 'binary_data_size' that the {len(binary):,} bytes left cannot fill.")
        else:
            values, binary = _strings(binary[:size], count, name), binary[size:]
        if len(values) != count or not all(isinstance(each, str) for each in values):
            raise InvalidRequest(f"{name} must hold {count:,} strings, as its shape says.")
        inputs[tensor.name] = values
    if binary:
        raise UnreadableBody(f"The body ends with {len(binary):,} bytes that belong to no input.")
    return message, inputs


def _decompressed(exchange: Exchange) -> bytes:
    coding = exchange.headers.get("content-encoding", "identity").lower()
    if coding == "identity":
        return exchange.body
    reader = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        body = reader.decompress(exchange.body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise UnreadableBody(f"The body is not valid gzip or deflate: {error}.") from None
    if len(body) > MAX_BODY_BYTES:
        raise BodyTooLarge(f"Decompressed, the body is over the limit of {MAX_BODY_BYTES:,} bytes; split the request.")
    exchange.visit.hold(len(body))
    return body


def _strings(content: memoryview, count: int, name: str) -> list[str]:
    strings: list[str] = []
    try:
        while content and len(strings) <= count:
            end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
            if end > len(content):
                raise struct.error
            strings.append(str(content[_LENGTH.size : end], "utf-8"))
            content = content[end:]
    except struct.error:
        raise UnreadableBody(f"{name} ends inside its string {len(strings)}.") from None
    except UnicodeError:
        raise UnreadableBody(f"{name} is not UTF-8 in its string {len(strings)}.") from None
    return strings


def write_message(head: dict[str, Any], outputs: dict[str, Output], asked: Message) -> Response:
    """The outputs that were asked for, or else all, each in the form that was asked for."""
    tensors, binary = [], []
    all_binary = (asked.parameters or {}).get("binary_data_output")
    for wanted in asked.outputs or [_Named(name=name) for name in outputs]:
        datatype, shape, data = outputs[wanted.name]
        tensors.append(tensor := dict[str, Any](name=wanted.name, datatype=datatype, shape=shape))
        if (wanted.parameters or {}).get("binary_data", all_binary):
            binary.append(_packed(data) if datatype == "BYTES" else struct.pack(f"<{len(data)}f", *data))
            tensor["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            tensor["data"] = data
    content = to_json(head | {"outputs": tensors})
    if not binary:
        return Response(content, media_type="application/json")
    return Response(b"".join([content, *binary]), 200, {_JSON_LENGTH: str(len(content))}, "application/octet-stream")


def _packed(strings: Sequence[str]) -> bytes:
    return b"".join(_LENGTH.pack(len(each)) + each for each in map(str.encode, strings))
