"""The requests of one body. Each is an item, whether it came alone or in an array."""

import hashlib
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic_core import to_json

from anaume.api.requests import Request, parse_request
from anaume.callers import Caller
from anaume.errors import InvalidRequest, UnknownModel
from model_server.model import Model
from model_server.tasks import TASKS
from model_server.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Item:
    index: int | None
    """Its place in the array, if it is in one."""
    task_type: type[Task]
    request: Request
    as_pipeline: bool
    chars: int
    """About how much text must be tokenized for it."""
    digest: bytes

    @classmethod
    def parse(cls, value: object, index: int | None, model: str | None, as_pipeline: bool) -> "Item":
        """`model` is the one that the caller's URL names."""
        with naming_item(index):
            task_type = _task_type(value)
            request = parse_request(task_type.request_type, value)
            # A proxy may allow each caller only certain URLs, so the body must not name another model.
            if model is not None and request.model not in (None, model):
                raise InvalidRequest(f"The URL names the model {model[:200]!r}; leave 'model' out of the body.")
        if model is not None:
            request.model = model
        digest = hashlib.blake2b(to_json(request, exclude={"model"}), digest_size=16).digest()
        return cls(index, task_type, request, as_pipeline, chars_to_tokenize(value), bytes([as_pipeline]) + digest)

    def cache_key(self, model: Model, caller: Caller) -> bytes:
        """Each API key has its own answers, or a quick answer would tell one caller what another has sent."""
        return model.cache_prefix + self.digest + f"{caller.name} {caller.key_id}".encode()

    def task(self, model: Model) -> Task:
        with naming_item(self.index):
            return self.task_type(model, self.request, self.as_pipeline)


def chars_to_tokenize(value: object) -> int:
    try:
        return _task_type(value).chars_to_tokenize(value) if isinstance(value, dict) else 0
    except InvalidRequest:  # Parsing reports it.
        return 0


@contextmanager
def naming_item(index: int | None) -> Iterator[None]:
    try:
        yield
    except (InvalidRequest, UnknownModel) as error:
        if index is None:
            raise
        raise type(error)(f"Array item {index}: {error}") from None


def _task_type(value: object) -> type[Task]:
    name = value.get("task") if isinstance(value, dict) else None
    if name is None:
        if isinstance(value, dict) and (tasks := _tasks_with_fields(value.keys())):
            raise InvalidRequest(f"The request has no 'task', but its fields are those of {' or '.join(tasks)}.")
        return TASKS["fill"]
    if not isinstance(name, str) or name not in TASKS:
        raise InvalidRequest(f"'task' must be one of {', '.join(TASKS)}.")
    return TASKS[name]


def _tasks_with_fields(fields: Set[str]) -> list[str]:
    """The other tasks that take all these fields, unless a fill does."""
    if fields <= TASKS["fill"].request_type.model_fields.keys():
        return []
    return [repr(name) for name, task in TASKS.items() if fields <= task.request_type.model_fields.keys()]
