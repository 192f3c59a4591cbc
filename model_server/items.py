"""The requests of one body. Each is an item, whether it came alone or in an array."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Set
from contextlib import contextmanager

from pydantic_core import to_json

from anaume.api.requests import Request, parse_request
from anaume.callers import Caller
from anaume.errors import ApiError, InvalidRequest, UnknownModel
from model_server.model import Model
from model_server.tasks import TASKS
from model_server.tasks.base import Task


class Item:
    """Its attributes are set as it goes through the engine. Once it has an `outcome`, it goes no further."""

    request: Request
    task_type: type[Task]
    model: Model
    key: Hashable
    """Items with the same key have the same answer."""

    def __init__(self, value: object, index: int | None, as_pipeline: bool, keeps_error: bool) -> None:
        """`index` is its place in the array, if it is in one. Unless it `keeps_error`, its error fails them all."""
        self._value, self._index, self._as_pipeline, self._keeps_error = value, index, as_pipeline, keeps_error
        self.task_name = task_name(value)
        self.chars = chars_to_tokenize(value)
        self.task: Task | None = None
        self.outcome: bytes | ApiError | None = None

    def parse(self, model: str | None) -> None:
        """`model` is the one that the caller's URL names."""
        with self.blamed():
            self.task_type = _task_type(self._value)
            self.request = request = parse_request(self.task_type.request_type, self._value)
            # A proxy may allow each caller only certain URLs, so the body must not name another model.
            if model is not None and request.model not in (None, model):
                raise InvalidRequest(f"The URL names the model {model[:200]!r}; leave 'model' out of the body.")
            self._digest = hashlib.blake2b(to_json(request, exclude={"model"}), digest_size=16).digest()
            request.model = request.model if model is None else model

    def assign(self, model: Model, caller: Caller) -> None:
        """Each API key has its own answers, or a quick answer would tell one caller what another has sent."""
        self.model, self.key = model, (model.cache_prefix, self._digest, self._as_pipeline, caller.name, caller.key_id)

    def make_task(self) -> None:
        with self.blamed():
            self.task = self.task_type(self.model, self.request, self._as_pipeline)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """An error in the block is this item's own, if it is of a kind that one item can cause."""
        try:
            yield
        except (InvalidRequest, UnknownModel) as error:
            if not self._keeps_error:
                raise error if self._index is None else type(error)(f"Array item {self._index}: {error}") from None
            self.outcome = type(error)(str(error))  # Without the frames that it and its causes hold.


def unanswered(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.outcome is None]


def chars_to_tokenize(value: object) -> int:
    try:
        return _task_type(value).chars_to_tokenize(value) if isinstance(value, dict) else 0
    except InvalidRequest:  # Parsing reports it.
        return 0


def task_name(value: object) -> str:
    """The task of a request that is not yet validated. It is empty if there is no such task."""
    name = value.get("task") if isinstance(value, dict) else None
    return "fill" if name is None else name if isinstance(name, str) and name in TASKS else ""


def _task_type(value: object) -> type[Task]:
    if not (name := task_name(value)):
        raise InvalidRequest(f"'task' must be one of {', '.join(TASKS)}.")
    if isinstance(value, dict) and value.get("task") is None and (tasks := _tasks_with_fields(value.keys())):
        raise InvalidRequest(f"The request has no 'task', but its fields are those of {' or '.join(tasks)}.")
    return TASKS[name]


def _tasks_with_fields(fields: Set[str]) -> list[str]:
    """The other tasks that take all these fields, unless a fill does."""
    if fields <= TASKS["fill"].request_type.model_fields.keys():
        return []
    return [repr(name) for name, task in TASKS.items() if fields <= task.request_type.model_fields.keys()]
