"""The engine takes requests and gives answers, with no HTTP. Servers, batch jobs and `anaume verify` all call it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

import anaume
from anaume.api.requests import TokenizeRequest, check_array_length, parse_request
from anaume.api.service import DecodeRequest, Info, error_content
from anaume.callers import UNNAMED, Caller
from anaume.errors import ApiError, NotFinite, Overloaded, Unavailable, UnknownModel
from anaume.limits import MAX_ARRAY_LENGTH
from anaume.settings import EngineSettings
from anaume.usage import Usage
from model_server.costing import advice, ticket_for, tokenize
from model_server.items import Item, chars_to_tokenize, task_name, unanswered
from model_server.metrics import Metrics
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.registry.entry import Entry
from model_server.registry.registry import Registry
from model_server.registry.visible import find_for, visible
from model_server.scheduling.cache import Cache
from model_server.scheduling.pacing import Pacer
from model_server.scheduling.scheduler import Scheduler
from model_server.scheduling.ticket import NO_TERMS, Terms, Ticket
from model_server.self_check import probe_pass
from model_server.tasks.base import StepwiseTask
from model_server.text.blanks import list_tokens

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.25
# For the log, no more of a refused array's models are looked up than this.
_MOST_NAMES = 8
# Each kind of work on a character is about this many times cheaper than tokenizing it.
_WRITING_DISCOUNT, _DECODING_DISCOUNT, _PARSING_DISCOUNT = 20, 10, 4


class Body(NamedTuple):
    """Content that is still bytes. The engine decodes a large one on a thread."""

    size: int
    decode: Callable[[], object]


@dataclass(frozen=True)
class Reply:
    json: bytes
    """The one answer, or an array if an array was asked."""
    queue_seconds: float = 0
    model_seconds: float = 0


class Engine:
    def __init__(
        self, models: Model | Registry, settings: EngineSettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.registry = models if isinstance(models, Registry) else Registry.of(models, settings)
        self.registry.before_closing = self._forget
        self._hang_timeout, self._clock = settings.hang_timeout, clock
        self.metrics, self._pacer, self._cache = Metrics(), Pacer(), Cache(settings.cache_size)
        self.scheduler = Scheduler(settings.queue_tokens, clock, self.metrics.observe_batch, self.registry.note_batch)
        self.metrics.queue_tokens.set_function(lambda: self.scheduler.admission.tokens)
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
        self,
        content: object,
        terms: Terms = NO_TERMS,
        *,
        model: str | None = None,
        as_pipeline: bool = False,
        return_errors: bool = False,
        usage: Usage | None = None,
    ) -> Reply:
        """Answers a request or a list of them, given as decoded JSON or as a `Body`. Raises Overloaded if full.

        Every request is validated before any reaches the model. `model` is the one that the caller's URL names.
        With `return_errors`, a bad request in a list gets its error in place of its answer.
        `usage` is filled in, even if this raises.
        """
        started, caller, usage = self._clock(), terms.caller, usage or Usage()
        content = await self._decoded(content, caller)
        values, is_array = (content, True) if isinstance(content, list) else ([content], False)
        for task in set(map(task_name, values[:MAX_ARRAY_LENGTH])):
            usage.note_task(task)
        with self._noting_models(values, model, caller, usage):
            check_array_length(len(values))
            if model is not None:  # A wrong name in the URL is no item's fault.
                find_for(self.registry, caller, model)
            items = []
            for index, value in enumerate(values):
                items.append(item := Item(value, index if is_array else None, as_pipeline, return_errors and is_array))
                await self._pacer.run(caller, item.chars // _PARSING_DISCOUNT, partial(item.parse, model), not index)
            is_long = len(items) > 1 or any(issubclass(item.task_type, StepwiseTask) for item in unanswered(items))
            async with self.registry.using(lambda: self._find(unanswered(items), caller), is_long) as models:
                for item, each in zip(valid := unanswered(items), models, strict=True):
                    item.assign(each, caller)
                for each in set(models):
                    usage.note_model(str(each.id))
                ticket = await self._answer(valid, terms, usage)
                answered = Counter(
                    (item.model.id, item.task_name, item.request.model != str(item.model.id))
                    for item in valid
                    if isinstance(item.outcome, bytes)
                )
                for series, count in answered.items():
                    self.metrics.count_answers(*series, count, self._clock() - started, ticket.queue_seconds)
        usage.failed_items = len(items) - answered.total()
        joined = b",".join(_json_of(item.outcome) for item in items)
        return Reply(b"[%b]" % joined if is_array else joined, ticket.queue_seconds, ticket.model_seconds)

    async def tokenize(self, content: object, terms: Terms = NO_TERMS, usage: Usage | None = None) -> Reply:
        content, caller = await self._decoded(content, terms.caller), terms.caller
        size, parse = chars_to_tokenize(content), partial(parse_request, TokenizeRequest, content)
        request = await self._pacer.run(caller, size // _PARSING_DISCOUNT, parse)
        async with self.registry.using(lambda: [find_for(self.registry, caller, request.model)]) as (model,):
            (usage or Usage()).note_model(str(model.id))
            answer = await self._pacer.run(caller, size, lambda: to_json(list_tokens(model.tokenizer, request.text)))
        return Reply(answer)

    async def decode(self, content: object, terms: Terms = NO_TERMS) -> Reply:
        content, caller = await self._decoded(content, terms.caller), terms.caller
        request = parse_request(DecodeRequest, content)
        async with self.registry.using(lambda: [find_for(self.registry, caller, request.model)]) as (model,):
            texts, size = map(model.tokenizer.decode, request.tokens), sum(map(len, request.tokens))
            return Reply(await self._pacer.run(caller, size, lambda: to_json(list(texts))))

    def info(self, caller: Caller = UNNAMED) -> Info:
        models = [model.info() for model in self.registry.models if caller.may_use(*model.id)]
        is_default = {
            str(each.bundle.id): self.registry.describe(each).default for each in visible(self.registry, caller)
        }
        defaults = [model for model in is_default if is_default[model]]
        return Info(version=anaume.__version__, models=models, available=list(is_default), defaults=defaults)

    def check_ready(self) -> None:
        self._check_not_hung()
        self.registry.check_healthy()

    async def _decoded(self, content: object, caller: Caller) -> object:
        self._check_not_hung()
        if isinstance(content, Body):
            return await self._pacer.run(caller, content.size // _DECODING_DISCOUNT, content.decode)
        return content

    @contextmanager
    def _noting_models(
        self, values: Sequence[object], in_url: str | None, caller: Caller, usage: Usage
    ) -> Iterator[None]:
        """Finds which models a request meant, if it is refused before it gets them. A 429 is spared this work."""
        try:
            yield
        except ApiError as error:
            if not (usage.model or isinstance(error, Overloaded)):
                names = (in_url or each.get("model") for each in values[:MAX_ARRAY_LENGTH] if isinstance(each, dict))
                for name in islice({name for name in names if isinstance(name, str | None)}, _MOST_NAMES):
                    with suppress(UnknownModel):
                        usage.note_model(str(find_for(self.registry, caller, name).bundle.id))
            raise

    def _find(self, items: Sequence[Item], caller: Caller) -> list[Entry]:
        """The entry of each item that gets no error for naming its model."""
        entries: dict[str | None, Entry] = {}
        for item in items:
            if item.request.model not in entries:
                with item.blamed():
                    entries[item.request.model] = find_for(self.registry, caller, item.request.model)
        return [entries[item.request.model] for item in unanswered(items)]

    async def _answer(self, items: Sequence[Item], terms: Terms, usage: Usage) -> Ticket:
        """Gives each item its outcome, from the cache if it can."""
        firsts: dict[Hashable, Item] = {}
        if self._cache.is_on:
            for item in items:
                item.outcome = self._cache.get(item.key)
            firsts = {item.key: item for item in reversed(unanswered(items))}
            self.metrics.count_lookups("hit", len(items) - len(unanswered(items)))
        copies = Counter(firsts.get(item.key, item) for item in unanswered(items))
        cached_bytes = sum(len(_json_of(item.outcome)) for item in items if item.outcome)
        try:
            await tokenize(copies, cached_bytes, terms, self._pacer)
        finally:
            usage.tokens_needed = sum(item.task.tokens for item in copies if item.task)
        distinct = list(copies)
        ticket, fit = ticket_for(distinct, terms), partial(advice, items)
        # Waiting for a request in another lane, or with more time, could make this one late.
        group = ticket.is_bulk, terms.timeout
        while waiting := unanswered(distinct):
            theirs = {item: future for item in waiting if (future := self._cache.pending((group, item.key)))}
            self.metrics.count_lookups("shared", len(theirs))
            if mine := [item for item in waiting if item not in theirs]:
                ticket = replace(ticket_for(mine, terms), is_bulk=ticket.is_bulk)
                with self.scheduler.admitted(ticket, fit):
                    await self._compute_for_all(mine, ticket, group, usage)
            for item, future in theirs.items():
                item.outcome = await asyncio.shield(future)
        for item in unanswered(items):
            item.outcome = firsts[item.key].outcome
        return ticket

    async def _compute_for_all(self, items: Sequence[Item], ticket: Ticket, group: Hashable, usage: Usage) -> None:
        shared = {(group, item.key): item for item in items} if self._cache.is_on else {}
        self.metrics.count_lookups("miss", len(shared))
        with self._cache.computing(shared) as answers:
            await self._compute(items, ticket, usage)
            for key, item in shared.items():
                if isinstance(item.outcome, bytes):
                    self._cache.put(item.key, answers.setdefault(key, item.outcome))

    async def _compute(self, items: Sequence[Item], ticket: Ticket, usage: Usage) -> None:
        """All the tasks take each step together, so that their passes share batches."""
        tasks = {item: (item.task, item.task.run()) for item in items if item.task}
        results: Results | None = None
        while running := unanswered(tasks):
            passes: dict[Model, dict[Pass, Item]] = {}
            for item in running:
                task, steps = tasks[item]
                size = (task.answer_chars + task.held_tokens) // _WRITING_DISCOUNT + task.step_chars
                outcome = await self._pacer.run(ticket.terms.caller, size, partial(_step, steps, results), False)
                if isinstance(outcome, bytes):
                    item.outcome = outcome
                else:
                    passes.setdefault(item.model, {}).update(dict.fromkeys(outcome, item))
            results = {}
            for model, owners in passes.items():
                results = {**results, **await self.scheduler.run(ticket, model, list(owners))}
                self._count_tokens(model, owners, usage)
                for item in dict.fromkeys(item for each, item in owners.items() if not results[each]):
                    log.warning("%s gave scores that are not finite for one request", model.id)
                    with item.blamed():
                        raise NotFinite(f"{model.id} gives scores that are not finite for this text.")
        self.metrics.queue_seconds.observe(ticket.queue_seconds)

    def _count_tokens(self, model: Model, owners: Mapping[Pass, Item], usage: Usage) -> None:
        by_task = Counter[str]()
        for each, item in owners.items():
            by_task[item.task_name] += len(each.ids)
        for task, tokens in by_task.items():
            self.metrics.count_tokens(model.id, task, tokens)
            usage.tokens_read += tokens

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
            self.scheduler.watch(_WATCH_SECONDS)
            if self.scheduler.longest_running > self._hang_timeout:
                self.scheduler.fail_all(self._hung)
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
                        await self.scheduler.run(Ticket(), entry.model, [probe_pass(entry.model.probes[0])])


def _step(steps: Generator[list[Pass], Results, BaseModel], results: Results | None) -> list[Pass] | bytes:
    """A task's next passes, or else its answer as JSON."""
    try:
        return next(steps) if results is None else steps.send(results)
    except StopIteration as done:
        return to_json(done.value, exclude_none=True)


def _json_of(outcome: bytes | ApiError | None) -> bytes:
    assert outcome is not None
    return outcome if isinstance(outcome, bytes) else to_json(error_content(outcome))
