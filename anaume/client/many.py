"""Answers any number of requests, in calls of a size that the service can take. It does no I/O of its own."""

import itertools
import json
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import GenericAlias
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from anaume import limits
from anaume.api.requests import parse_request
from anaume.api.service import Info, TokenizeAnswer
from anaume.api.tasks import ANSWERS, REQUESTS
from anaume.client.values import encoded, items_of, request_of
from anaume.errors import ApiError, ServiceError

# The errors that one item can cause, or an array by being too large. Halving the array isolates both.
_ITEM_CODES = {"invalid_request", "limit_exceeded", "body_too_large", "not_finite"}
# A call's size is in estimated tokens. It grows until a call takes about this long, whatever the model and hardware.
_CALL_SECONDS = 2
_FIRST_SIZE, _LARGEST_SIZE = 4_096, limits.MAX_REQUEST_TOKENS // 4
_PASS_TOKENS = 512


class Call(NamedTuple):
    route: str
    body: bytes | None
    """None for a GET."""
    answer: TypeAdapter[Any]


Calls = Generator[Call, Any, list[Any]]
"""It is sent each call's answer or ServiceError, and returns an outcome for each request."""


class _Item(NamedTuple):
    body: bytes | ServiceError
    size: int
    names_model: bool = False
    """Whether it names a model of its own."""


def one_call(task: str, text: object, options: Mapping[str, object]) -> Call:
    body = encoded(request_of(task, {"texts" if task == "rank" else "text": text}, options))
    if task == "tokenize":
        return Call("tokenize", body, _adapter(TokenizeAnswer))
    return Call("invocations", body, _adapter(ANSWERS[task]))


def info_call() -> Call:
    return Call("info", None, _adapter(Info))


def many_calls(task: str, requests: object, return_errors: bool, options: Mapping[str, object]) -> Calls:
    common = request_of(task, "", {name: value for name, value in options.items() if name != "progress"})
    del common["texts" if task == "rank" else "text"]
    _check_options(task, common)
    (given, count), size = items_of(requests), _FIRST_SIZE
    items = (_item(task, each, common) for each in given)
    outcomes: list[Any] = []

    def answer(chunk: list[_Item]) -> Generator[Call, Any, None]:
        bodies = [item.body for item in chunk if isinstance(item.body, bytes)]
        if len(chunk) == 1:
            outcome = (yield Call("invocations", bodies[0], _adapter(ANSWERS[task]))) if bodies else chunk[0].body
            outcomes.append(_outcome(outcome, chunk[0], len(outcomes), return_errors))
            return
        if len(bodies) == len(chunk):
            outcome = yield Call(
                "invocations", b"[%b]" % b",".join(bodies), _adapter(GenericAlias(list, ANSWERS[task]))
            )
            if not isinstance(outcome, ServiceError):
                outcomes.extend(outcome)
                return
            # A smaller call may meet the deadline. If a lone item does not, the service is at fault.
            if outcome.code != "deadline_exceeded" and not any(_may_cause(item, outcome) for item in chunk):
                raise _of_no_item(outcome) from outcome.__cause__
        yield from answer(chunk[: len(chunk) // 2])
        yield from answer(chunk[len(chunk) // 2 :])

    try:
        with _progress(bool(options.get("progress")), count) as show:
            while chunk := _take(items, size):
                started = time.monotonic()
                yield from answer(chunk)
                growth = min(2, _CALL_SECONDS / max(1e-3, time.monotonic() - started))
                size = max(1, min(_LARGEST_SIZE, int(size * growth)))
                show(len(outcomes))
    except ServiceError as error:
        error.answers = outcomes
        raise
    return outcomes


def next_step(calls: Calls, outcome: object) -> Call | list[Any]:
    """The next call to make, or else all the outcomes."""
    try:
        return calls.send(outcome)
    except StopIteration as done:
        outcomes: list[Any] = done.value
        return outcomes


def _check_options(task: str, options: Mapping[str, object]) -> None:
    """A bad option is not any one item's fault."""
    fields = json.loads(encoded(options))
    count = len(priors) if isinstance(priors := fields.get("priors"), list) else 1
    try:
        parse_request(REQUESTS[task], ({"texts": ["a"] * count} if task == "rank" else {"text": "a"}) | fields)
    except ApiError as error:
        raise ServiceError(str(error), error.status, error.code) from None


def _of_no_item(error: ServiceError) -> ServiceError:
    """The service names the first item that a fault of the whole call touches."""
    return ServiceError(re.sub(r"^Array item \d+: ", "", str(error)), error.status, error.code, error.request_id)


def _may_cause(item: _Item, error: ServiceError) -> bool:
    return item.names_model if error.code == "unknown_model" else error.code in _ITEM_CODES


def _outcome(outcome: object, item: _Item, index: int, return_errors: bool) -> object:
    if not isinstance(outcome, ServiceError):
        return outcome
    if not _may_cause(item, outcome):
        raise outcome
    if not return_errors:
        raise ServiceError(f"Array item {index}: {outcome}", outcome.status, outcome.code, outcome.request_id)
    return outcome.with_traceback(None)


def _item(task: str, given: object, options: Mapping[str, object]) -> _Item:
    try:
        request = request_of(task, given, options)
        body = encoded(request)
    except ServiceError as error:
        return _Item(error, 1)
    texts = request.get("texts") or [request.get("text")]
    lengths = [len(text) for text in texts if isinstance(text, str)] if isinstance(texts, list) else []
    # A plain fill reads its text once. The rest read it about once for each token.
    is_plain = task == "fill" and not any(map(request.get, ("targets", "joint", "whole_word")))
    size = 2 + sum(length * (1 if is_plain else min(length, _PASS_TOKENS)) for length in lengths)
    return _Item(body, size, request.get("model") != options.get("model"))


def _take(items: Iterator[_Item], size: int) -> list[_Item]:
    chunk, taken, length = [], 0, 0
    for item in itertools.islice(items, limits.MAX_ARRAY_LENGTH):
        chunk.append(item)
        taken, length = taken + item.size, length + (len(item.body) if isinstance(item.body, bytes) else 0)
        if taken >= size or length >= limits.MAX_BODY_BYTES // 2:
            break
    return chunk


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@contextmanager
def _progress(is_shown: bool, count: int | None) -> Iterator[Callable[[int], object]]:
    if not is_shown:
        yield lambda done: None
        return
    from tqdm import tqdm  # Its plain bar works in terminals, logs and notebooks alike.

    with tqdm(total=count, unit=" requests") as bar:
        yield lambda done: bar.update(done - bar.n)
