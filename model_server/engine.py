"""The engine takes requests and gives answers, with no HTTP. Servers, batch jobs and `anaume verify` all call it."""

import asyncio
import logging
import time
from collections import ChainMap, Counter
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

import anaume
from anaume.api.requests import TokenizeRequest, check_array_length, parse_request
from anaume.api.service import Info
from anaume.callers import UNNAMED, Caller
from anaume.errors import ApiError, NotFinite, Unavailable
from anaume.settings import EngineSettings
from model_server.backends.base import Scores
from model_server.costing import Costing
from model_server.items import Item, chars_to_tokenize, naming_item
from model_server.metrics import Metrics
from model_server.model import Model
from model_server.registry.entry import Entry
from model_server.registry.registry import Registry
from model_server.registry.visible import find_for, visible
from model_server.scheduling.cache import Cache
from model_server.scheduling.pacing import Pacer
from model_server.scheduling.packing import Pass
from model_server.scheduling.reservation import NO_TERMS, Kind, Reservation, Terms
from model_server.scheduling.scheduler import Scheduler
from model_server.self_check import probe_pass
from model_server.tasks.base import Results, Task
from model_server.text.blanks import list_tokens

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.25
# Each kind of work on a character is about this many times cheaper than tokenizing it.
_WRITING_DISCOUNT, _DECODING_DISCOUNT, _PARSING_DISCOUNT = 20, 10, 4


class Body(NamedTuple):
    """Content that is still bytes. The engine decodes it only once it is admitted, since decoding takes memory."""

    size: int
    decode: Callable[[], object]


@dataclass(frozen=True)
class Reply:
    """Answers are held as JSON, which is the form that the cache keeps and that most callers pass on."""

    encoded: list[tuple[type[BaseModel], bytes]]
    is_array: bool
    queue_seconds: float
    model_seconds: float

    @property
    def answers(self) -> list[BaseModel]:
        """One for each request, of its task's answer type."""
        return [kind.model_validate_json(answer) for kind, answer in self.encoded]

    @property
    def json(self) -> bytes:
        """The one answer, or an array if an array was asked."""
        joined = b",".join(answer for _, answer in self.encoded)
        return b"[%b]" % joined if self.is_array else joined


class Engine:
    def __init__(self, models: Model | Registry, settings: EngineSettings) -> None:
        self.registry = models if isinstance(models, Registry) else Registry.of(models, settings)
        self.registry.before_closing = self._forget
        self._hang_timeout = settings.hang_timeout
        self.metrics, self._pacer = Metrics(), Pacer()
        self._cache = Cache(settings.cache_size, self.metrics.count_lookups)
        self.scheduler = Scheduler(
            settings.queue_tokens, self.metrics.observe_batch, self.registry.note_batch, self.metrics.count_tokens
        )
        self._costing = Costing(self.scheduler, self._pacer, self._cache, settings.batch_tokens)
        self.metrics.queue_tokens.set_function(lambda: self.scheduler.loads.tokens)
        self.metrics.backlog.set_function(lambda: self.scheduler.admission.backlog_seconds)
        self.metrics.loaded.set_function(lambda: len(self.registry.models))
        self.metrics.fallbacks.set_function(lambda: sum(bool(model.fallback) for model in self.registry.models))

    @asynccontextmanager
    async def running(self, on_stuck: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        """Watches the backends during the block. `on_stuck` is called once a hang has lasted twice its timeout."""
        watchers = [asyncio.create_task(self._watch(on_stuck)), asyncio.create_task(self._retry_failed())]
        try:
            yield
        finally:
            for watcher in watchers:
                watcher.cancel()
            self.scheduler.close()
            self._pacer.close()

    async def answer(
        self, content: object, model: str | None = None, as_pipeline: bool = False, terms: Terms = NO_TERMS
    ) -> Reply:
        """Answers a request or a list of them, given as decoded JSON or as a `Body`. Raises Overloaded if full.

        Every request is validated before any reaches the model. `model` is the one that the caller's URL names.
        """
        async with self._admitted(content, terms) as (content, reservation):
            is_array = isinstance(content, list)
            requests = content if isinstance(content, list) else [content]
            encoded = await self._answer(requests, reservation, is_array, model, as_pipeline)
        return Reply(encoded, is_array, reservation.queue_seconds, reservation.model_seconds)

    async def fill(
        self,
        requests: Sequence[object],
        lane: Reservation,
        numbered: bool = False,
        model: str | None = None,
        as_pipeline: bool = False,
    ) -> list[bytes]:
        """The call of version 0.1.0, for a program that reserves room itself with `scheduler.admit`."""
        return [answer for _, answer in await self._answer(requests, lane, numbered, model, as_pipeline)]

    async def tokenize(self, content: object, terms: Terms = NO_TERMS) -> bytes:
        async with self._admitted(content, terms) as (content, reservation):
            size = chars_to_tokenize(content)
            request = await self._pacer.run(size // _PARSING_DISCOUNT, parse_request, TokenizeRequest, content)
            async with self.registry.using(lambda: [find_for(self.registry, terms.caller, request.model)]) as (model,):
                return await self._costing.tokenize_only(
                    reservation, model, size, lambda: to_json(list_tokens(model.tokenizer, request.text))
                )

    def info(self, caller: Caller = UNNAMED) -> Info:
        models = [model.info() for model in self.registry.models if caller.may_use(*model.id)]
        available = [str(entry.bundle.id) for entry in visible(self.registry, caller)]
        return Info(version=anaume.__version__, models=models, available=available)

    def check_ready(self) -> None:
        self._check_not_hung()
        self.registry.check_healthy()

    def check_room(self) -> None:
        """The call of version 0.1.0. It raises Overloaded if any model is full."""
        self._check_not_hung()
        self.scheduler.check_room()

    @asynccontextmanager
    async def _admitted(self, content: object, terms: Terms) -> AsyncIterator[tuple[object, Reservation]]:
        self._check_not_hung()
        with self.scheduler.holding(Reservation(terms)) as reservation:
            self._costing.admit_body(reservation, content.size if isinstance(content, Body) else len(str(content)))
            if isinstance(content, Body):
                content = await self._pacer.run(content.size // _DECODING_DISCOUNT, content.decode)
            yield content, reservation

    async def _answer(
        self, values: Sequence[object], reservation: Reservation, is_array: bool, model: str | None, as_pipeline: bool
    ) -> list[tuple[type[BaseModel], bytes]]:
        check_array_length(len(values))
        started, caller = time.monotonic(), reservation.terms.caller
        if model is not None and not values:  # There is no item to look it up for, but a wrong name is still an error.
            find_for(self.registry, caller, model)
        items = []
        for index, value in enumerate(values):
            size, place = chars_to_tokenize(value) // _PARSING_DISCOUNT, index if is_array else None
            items.append(await self._pacer.run(size, Item.parse, value, place, model, as_pipeline))
        self._costing.admit_items(reservation, items, {entry.bundle.id for entry in self._find(items, caller)})
        is_long = reservation.kind is Kind.LONG
        async with self.registry.using(lambda: self._find(items, caller), is_long) as models:
            tasks = await self._costing.tasks(reservation, dict(zip(items, models, strict=True)))
            answers = await self._cache.answers(
                [item.cache_key(each, caller) for item, each in zip(items, models, strict=True)],
                max([sum(task.tokens for task in tasks), *(each.packer.capacity for each in models)]),
                lambda indices: self._compute({tasks[at]: (items[at], models[at]) for at in indices}, reservation),
                self._costing.flow_of(reservation, dict(zip(tasks, models, strict=True))),
            )
            for each, count in Counter(models).items():
                self.metrics.count_answers(each.id, count, time.monotonic() - started, reservation.queue_seconds)
        return [(task.answer_type, answer) for task, answer in zip(tasks, answers, strict=True)]

    async def _compute(self, tasks: dict[Task, tuple[Item, Model]], reservation: Reservation) -> list[bytes]:
        """All the tasks take each step together, so that their passes share batches."""
        models = {task: model for task, (_, model) in tasks.items()}
        self._costing.admit_tasks(reservation, models)
        running = {task: task.run() for task in models}
        answers: dict[Task, bytes] = {}
        results: Results | None = None
        while running:
            passes: dict[Model, dict[Pass, Item]] = {}
            for task, steps in list(running.items()):
                size = (task.answer_chars + task.held_tokens) // _WRITING_DISCOUNT + task.step_chars
                outcome = await self._pacer.run(size, _step, steps, results)
                if isinstance(outcome, bytes):
                    answers[task] = outcome
                    del running[task]
                else:
                    passes.setdefault(models[task], {}).update(dict.fromkeys(outcome, tasks[task][0]))
            results = ChainMap(*[await self._run(reservation, *each) for each in passes.items()])
        self.metrics.queue_seconds.observe(reservation.queue_seconds)
        return [answers[task] for task in models]

    async def _run(self, reservation: Reservation, model: Model, items: dict[Pass, Item]) -> dict[Pass, list[Scores]]:
        results = await self.scheduler.run(reservation, model, list(items))
        for item in (item for each, item in items.items() if not results[each]):
            log.warning("%s gave scores that are not finite for one request", model.id)
            with naming_item(item.index):
                raise NotFinite(f"{model.id} gives scores that are not finite for this text.")
        return results

    def _find(self, items: Sequence[Item], caller: Caller) -> list[Entry]:
        entries: dict[str | None, Entry] = {}
        for item in items:
            if item.request.model not in entries:
                with naming_item(item.index):
                    entries[item.request.model] = find_for(self.registry, caller, item.request.model)
        return [entries[item.request.model] for item in items]

    async def _forget(self, model: Model) -> None:
        await self.scheduler.forget(model)
        self.metrics.forget(model.id)

    def _hung(self) -> Unavailable:
        return Unavailable(f"The model has been stuck on one batch for over {self._hang_timeout:g} s.")

    def _check_not_hung(self) -> None:
        if self.scheduler.longest_running > self._hang_timeout:
            raise self._hung()

    async def _watch(self, on_stuck: Callable[[], None]) -> None:
        while self.scheduler.longest_running <= 2 * self._hang_timeout:
            await asyncio.sleep(_WATCH_SECONDS)
            self.scheduler.count_watched(_WATCH_SECONDS)
            if self.scheduler.longest_running > self._hang_timeout:
                self.scheduler.fail_all(self._hung)
            self.scheduler.drop_late()
        on_stuck()

    async def _retry_failed(self) -> None:
        """An unhealthy server gets no traffic, so it must find out for itself that it has recovered."""
        while True:
            await asyncio.sleep(4 * _WATCH_SECONDS)
            if self.registry.lacks_default:
                with suppress(ApiError):
                    async with self.registry.using(lambda: [self.registry.find(None)]):
                        pass
            for entry in self.registry:
                if entry.model and entry.batch_failed:
                    with suppress(ApiError):
                        await self.scheduler.run(Reservation(), entry.model, [probe_pass(entry.model.probes[0])])


def _step(steps: Generator[list[Pass], Results, BaseModel], results: Results | None) -> list[Pass] | bytes:
    """A task's next passes, or else its answer as JSON."""
    try:
        return next(steps) if results is None else steps.send(results)
    except StopIteration as done:
        return to_json(done.value, exclude_none=True)
