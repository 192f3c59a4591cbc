"""Passes a request to the model server, and its answer back."""

import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx
from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from anaume.api.fill import FillRequest
from anaume.api.requests import check_array_length, parse_request
from anaume.errors import LimitExceeded, Refusal, Unavailable
from anaume.http.between_tiers import MODEL_HEADER, PIPELINE_HEADER, RECORD_HEADER, deadline_headers
from anaume.http.cancellation import run_cancellable
from anaume.http.memory import Holding
from anaume.http.responses import json_response
from anaume.limits import MAX_BODY_BYTES, MAX_JSON_VALUES
from anaume.settings import GatewaySettings
from web_server.load_shedding import LoadShedder
from web_server.upstream import Upstream

_REQUEST_HEADERS = ("content-type", "content-encoding")
_RESPONSE_HEADERS = ("content-type", "retry-after", "server-timing")
# This is longer than any model's name can be, and still fits in a header.
_LONGEST_NAME = 2048


@dataclass
class Exchange:
    """A caller's request whose body has been read, with the means to send it on to the model server."""

    upstream: Upstream
    body: bytes
    headers: Mapping[str, str]
    scope: Scope
    hold: Callable[[int], None]
    """Counts more bytes against the memory that this worker may hold, or raises Overloaded."""
    model: str | None
    """The model that its URL names."""
    transform_job: bool
    shedder: LoadShedder
    timeout: float
    deadline: float
    is_record: bool = False
    raises: bool = False
    """Whether `forward` raises the model server's errors, for a dialect to rewrite."""
    _timing: dict[str, str] = field(default_factory=dict)

    async def forward(self, route: str) -> Response:
        """Parses neither the body nor the answer."""
        headers = {
            name: self.headers[name].encode("ascii", "replace").decode()
            for name in _REQUEST_HEADERS
            if name in self.headers
        }
        response = await self._send(route, self.body, headers)
        return relay(checked(response) if self.raises else response)

    async def fill(
        self, texts: Sequence[object], options: Mapping[str, Any], as_pipeline: bool = True
    ) -> list[dict[str, Any]]:
        """For the dialects in which all the texts share their options. `as_pipeline` treats targets as it does."""
        _check_before_repeating(texts, options)
        requests = [{"text": text, **options} for text in texts]
        alone = len(requests) == 1  # Then its errors need not speak of an array.
        body = encode_json(requests[0] if alone else requests)
        headers = {PIPELINE_HEADER: "1"} if as_pipeline and options.get("targets") else {}
        with Holding() as holding:  # With its options repeated, the body can be hundreds of times the caller's.
            holding.add(len(body))
            response = checked(await self._send("inferences", body, headers))
        self._timing = {name: response.headers[name] for name in ["server-timing"] if name in response.headers}
        answers = from_json(response.content)
        return [answers] if alone else list(answers)

    def respond(self, content: object) -> Response:
        return json_response(content, headers=self._timing)

    async def _send(self, route: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
        if self.model is not None:
            headers[MODEL_HEADER] = quote(self.model[:_LONGEST_NAME])
        if self.is_record:
            headers[RECORD_HEADER] = "1"
        elif route == "inferences" and (refusal := await self.shedder.refusal(self.scope, self.model, body)):
            raise refusal
        response = await self.upstream.send(
            "POST", route, body, headers | deadline_headers(self.timeout, self.deadline)
        )
        if response.status_code == 429 and route == "inferences":
            self.shedder.note_refusal(self.model, body, response.headers)
        elif route == "inferences" and not self.is_record:
            self.shedder.note_end(self.model, body)
        return response


Handler = Callable[[Exchange], Awaitable[Response]]


class Proxy:
    def __init__(self, upstream: Upstream, settings: GatewaySettings) -> None:
        self._upstream, self._transform_job = upstream, settings.transform_job
        self._timeout, self.shedder = settings.deadline_seconds, LoadShedder()

    async def handle(self, request: Request, answer: Handler, model: str | None = None) -> Response:
        holding, deadline = Holding(), time.monotonic() + self._timeout

        async def work(body: bytes) -> Response:
            return await answer(
                Exchange(
                    self._upstream,
                    body,
                    request.headers,
                    request.scope,
                    holding.add,
                    model,
                    self._transform_job,
                    self.shedder,
                    self._timeout,
                    deadline,
                )
            )

        # The model server bounds what it has admitted. This bounds what a worker holds on the way there and back.
        with holding:
            return await run_cancellable(request, work, self._timeout, holding)


def _check_before_repeating(texts: Sequence[object], options: Mapping[str, Any]) -> None:
    """A native array repeats the options for each text, so a small body could otherwise grow to gigabytes."""
    check_array_length(len(texts))
    if len(texts) < 2:
        return
    parse_request(FillRequest, {"text": "[MASK]", **options})
    each_bytes, each_values = len(encode_json({"text": 0, **options})), 6 + len(options.get("targets") or ())
    part = min(
        MAX_BODY_BYTES / (len(encode_json(texts)) + each_bytes * len(texts)),
        MAX_JSON_VALUES / (each_values * len(texts)),
    )
    if part < 1:
        raise LimitExceeded(
            f"With the parameters counted once for each of its {len(texts):,} texts, the request is over the limit of "
            f"{MAX_BODY_BYTES:,} bytes or {MAX_JSON_VALUES:,} values; send about {int(part * len(texts)):,} at once."
        )


def encode_json(content: object) -> bytes:
    """UTF-8, except that a lone surrogate stays escaped, so that it reaches the check that names it."""
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def relay(response: httpx.Response) -> Response:
    headers = {name: response.headers[name] for name in _RESPONSE_HEADERS if name in response.headers}
    return Response(response.content, response.status_code, headers)


def checked(response: httpx.Response) -> httpx.Response:
    if response.status_code == 200:
        return response
    try:
        content = response.json()
        code, message = content["code"], content["error"]
    except (ValueError, KeyError, TypeError):  # Something between the tiers answered.
        raise Unavailable(f"The model server's address answered with status {response.status_code}.") from None
    retry = {name: response.headers[name] for name in ["retry-after"] if name in response.headers}
    raise Refusal(response.status_code, code, message, retry)
