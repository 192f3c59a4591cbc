"""Answers any number of requests, in calls of a size that the service can take. It does no I/O of its own."""

import json
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import GenericAlias
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from anaume.api.requests import parse_request
from anaume.api.service import ErrorAnswer, Info, TokenizeAnswer, status_of
from anaume.api.tasks import ANSWERS, REQUESTS, RETURNING_ERRORS
from anaume.chunks import Chunks, size_of
from anaume.client.values import encoded, items_of, request_of
from anaume.errors import ApiError, ServiceError
from anaume.pieces import join_answers, located, split_request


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
    start: int = 0
    """Where it starts, if it is a piece of a longer text."""
    whole: str | None = None
    """That longer text."""
    is_last: bool = True


def one_call(task: str, text: object, options: Mapping[str, object]) -> Call:
    body = encoded(request_of(task, {"texts" if task == "rank" else "text": text}, options))
    if task == "tokenize":
        return Call("tokenize", body, _adapter(TokenizeAnswer))
    return Call("invocations", body, _adapter(ANSWERS[task]))


def info_call() -> Call:
    return Call("info", None, _adapter(Info))


def correct_calls(text: object, options: Mapping[str, object]) -> Calls:
    """For one text of any length."""
    fields = request_of("correct", {"text": text}, options)
    if split_request(fields).get(0) is not fields:
        return (yield from many_calls("correct", [fields.pop("text")], False, fields, is_array=False))
    if isinstance(answer := (yield one_call("correct", fields.pop("text"), fields)), ServiceError):
        raise answer
    return [answer]


def many_calls(
    task: str, requests: object, return_errors: bool, options: Mapping[str, object], is_array: bool = True
) -> Calls:
    common = request_of(task, "", {name: value for name, value in options.items() if name != "progress"})
    del common["texts" if task == "rank" else "text"]
    _check_options(task, common)
    given, count = items_of(requests)
    chunks = Chunks((item for each in given for item in _items(task, each, common)), lambda item: item.size)
    outcomes: list[Any] = []
    pieces: dict[int, Any] = {}
    adapter = _adapter(GenericAlias(list, ANSWERS[task] | ErrorAnswer))
    try:
        with _progress(bool(options.get("progress")), count) as show:
            while chunk := chunks.take():
                bodies = [item.body for item in chunk.items if isinstance(item.body, bytes)]
                answers = (yield Call(RETURNING_ERRORS, b"[%b]" % b",".join(bodies), adapter)) if bodies else []
                if isinstance(answers, ServiceError):
                    if answers.status and chunks.split(chunk, answers.code):
                        continue
                    if answers.code not in ("limit_exceeded", "body_too_large"):
                        raise answers
                    answers = [answers]
                chunks.note_answered(chunk)
                remaining = iter(answers)
                for item in chunk.items:
                    outcome = next(remaining) if isinstance(item.body, bytes) else item.body
                    place = f"Array item {len(outcomes)}: " * is_array
                    pieces[item.start] = _outcome(outcome, item, None if return_errors else place)
                    if item.is_last:
                        outcomes.append(_joined(item.whole, pieces))
                        pieces = {}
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


def _outcome(outcome: object, item: _Item, raised_as: str | None) -> object:
    """If there is a `raised_as`, an error is raised with that in front."""
    if isinstance(outcome, ErrorAnswer):
        outcome = ServiceError(outcome.error, status_of(outcome.code), outcome.code, outcome.request_id)
    if not isinstance(outcome, ServiceError):
        return outcome
    if outcome.code == "unknown_model" and not item.names_model:
        raise outcome
    message = (raised_as or "") + located(outcome, item.start)
    error = ServiceError(message, outcome.status, outcome.code, outcome.request_id)
    if raised_as is not None:
        raise error
    return error


def _joined(whole: str | None, pieces: Mapping[int, Any]) -> object:
    if whole is None:
        return pieces[0]
    return next((each for each in pieces.values() if isinstance(each, ServiceError)), None) or join_answers(
        whole, pieces
    )


def _items(task: str, given: object, options: Mapping[str, object]) -> Iterator[_Item]:
    """One for each piece. Each is encoded only when it is needed, as each repeats any profile."""
    try:
        pieces = split_request(request := request_of(task, given, options))
        body = encoded(request)
    except ServiceError as error:
        yield _Item(error, 1)
        return
    names_model, last = request.get("model") != options.get("model"), max(pieces)
    whole = None if pieces.get(0) is request else str(request["text"])
    for start, piece in pieces.items():
        body = body if whole is None else encoded(piece)
        yield _Item(body, size_of(piece, body), names_model, start, whole, start == last)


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
