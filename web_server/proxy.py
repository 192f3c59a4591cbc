"""Passes a request to the model server, and its answer back."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from pydantic_core import from_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from anaume.api.requests import check_array_length, parse_request
from anaume.api.tasks import REQUESTS, RETURN_ERRORS
from anaume.errors import CallerGone, DeadlineExceeded, LimitExceeded, Overloaded, Refusal, Unavailable
from anaume.http.between_tiers import BACKLOG_HEADER, MODEL_HEADER, PIPELINE_HEADER, deadline_headers
from anaume.http.body import returns_errors
from anaume.http.cancellation import run_cancellable
from anaume.http.gate import Visit, visit_of
from anaume.http.responses import json_response
from anaume.limits import MAX_ARRAY_LENGTH, MAX_BODY_BYTES, MAX_JSON_VALUES
from anaume.settings import GatewaySettings
from anaume.usage import Usage, current_usage
from web_server.load_shedding import BACKLOG
from web_server.upstream import Upstream

_REQUEST_HEADERS = ("content-type", "content-encoding")
_RESPONSE_HEADERS = ("content-type", "retry-after", "server-timing")
# This is longer than any model's name can be, and still fits in a header.
_LONGEST_NAME = 2048
# Quotes in a JSON text are escaped, so this finds only fields.
_TASK_FIELD = re.compile(rb'"task"\s*:\s*"(%b)"' % "|".join(REQUESTS).encode())


class Fills(NamedTuple):
    """A dialect's request, in which all the texts share their options."""

    texts: Sequence[object]
    options: Mapping[str, Any]
    shape: Callable[[list[dict[str, Any]]], object] = list
    """Makes the dialect's answer from the native ones."""
    as_pipeline: bool = True
    """Whether to treat targets as the `transformers` pipeline does."""

    @property
    def task(self) -> str:
        """Always a task's name, whatever the options hold, since it becomes a metric's label."""
        return next((name for name in REQUESTS if name == self.options.get("task")), "fill")

    def requests(self) -> list[object]:
        _check_before_repeating(self.task, self.texts, self.options)
        return [{"text": text, **self.options} for text in self.texts]

    @property
    def headers(self) -> dict[str, str]:
        return {PIPELINE_HEADER: "1"} if self.as_pipeline and self.options.get("targets") else {}


@dataclass
class Exchange:
    """A caller's request whose body has been read, with the means to send it on to the model server."""

    upstream: Upstream
    visit: Visit
    body: bytes
    headers: Mapping[str, str]
    scope: Scope
    model: str | None
    """The model that its URL names."""
    transform_job: bool
    returns_errors: bool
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
        response = await self.send(route + f"?{RETURN_ERRORS}=true" * self.returns_errors, self.body, headers)
        return relay(checked(response) if self.raises else response)

    async def fill(self, fills: Fills) -> Any:
        """The answer, in the shape that `fills` gives it."""
        current_usage.get().note_task(fills.task)
        alone = len(requests := fills.requests()) == 1  # Then its errors need not speak of an array.
        body = encode_json(requests[0] if alone else requests)
        self.visit.hold(len(body))  # With its options repeated, the body can be hundreds of times the caller's.
        response = checked(await self.send("inferences", body, fills.headers))
        self._timing = {name: response.headers[name] for name in ["server-timing"] if name in response.headers}
        answers = from_json(response.content)
        return fills.shape([answers] if alone else answers)

    def respond(self, content: object) -> Response:
        return json_response(content, headers=self._timing)

    async def send(self, route: str, body: bytes, headers: Mapping[str, str]) -> httpx.Response:
        headers = {**headers, **deadline_headers(self.visit.timeout, self.visit.deadline)}
        if self.model is not None:
            headers[MODEL_HEADER] = quote(self.model[:_LONGEST_NAME])
        response = await self.upstream.send("POST", route, body, headers)
        if BACKLOG_HEADER in response.headers:
            self.scope[BACKLOG] = float(response.headers[BACKLOG_HEADER])
        return response


Handler = Callable[[Exchange], Awaitable[Response]]


class Proxy:
    def __init__(self, upstream: Upstream, settings: GatewaySettings) -> None:
        self._upstream, self._transform_job = upstream, settings.transform_job

    async def handle(self, request: Request, answer: Handler, model: str | None = None) -> Response:
        visit, scope, each = visit_of(request.scope), request.scope, returns_errors(request)
        exchange = Exchange(self._upstream, visit, visit.body, request.headers, scope, model, self._transform_job, each)
        try:
            return await run_cancellable(request, answer(exchange))
        except (CallerGone, DeadlineExceeded, Overloaded, Unavailable):
            if not (usage := current_usage.get()).task and scope["path"] != "/tokenize":
                _note_tasks_in(visit.body, usage)
            raise


def _note_tasks_in(body: bytes, usage: Usage) -> None:
    """For a request about which the model server said nothing, as after a timeout. Parsing would cost far more."""
    named = [match[1].decode() for match in islice(_TASK_FIELD.finditer(body), MAX_ARRAY_LENGTH)]
    has_fills = body.count(b'"text"') + body.count(b'"texts"') > len(named)
    for task in {*named, *["fill"] * has_fills}:
        usage.note_task(task)


def _check_before_repeating(task: str, texts: Sequence[object], options: Mapping[str, Any]) -> None:
    """A native array repeats the options for each text, so a small body could otherwise grow to gigabytes."""
    check_array_length(len(texts))
    if len(texts) < 2:
        return
    parse_request(REQUESTS[task], {"text": "[MASK]", **options})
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
