"""Learns what a request will cost, by tokenizing it, and has it admitted or refused as early as that is clear."""

import asyncio
import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import TypeVar

from anaume import limits
from anaume.callers import Caller
from anaume.errors import InvalidRequest, LimitExceeded
from model_server.items import Item
from model_server.model import Model
from model_server.scheduling.cache import Cache
from model_server.scheduling.forecast import Newcomer
from model_server.scheduling.pacing import Pacer
from model_server.scheduling.reservation import Flow, Kind, Reservation
from model_server.scheduling.scheduler import Scheduler
from model_server.scheduling.speed import FEWEST_SAMPLES
from model_server.scheduling.tokenizing import Progress, Tokenizing
from model_server.self_check import probe_pass
from model_server.tasks.base import StepwiseTask, Task

T = TypeVar("T")

# This much text, in a request or in its answer, takes the room of one token.
_CHARS_PER_TOKEN = 200
# Bodies that are being decoded have room of their own. By default it holds 16 of the largest.
_BODY_BYTES_PER_TOKEN = 6 * 1024
# An array is short only if it is this small a part of a batch, so that a few of them cannot hold up single texts.
_SHORT_ARRAY = 1 / 4
_FEWEST_TOKENS_AN_ITEM = 4
# An array with more items or characters than this is first judged from a sample.
_SAMPLED_ITEMS, _SAMPLED_CHARS, _SAMPLE_SIZE = 64, 100_000, 8
_TOKENS_BETWEEN_CHECKS = 4096
# Measuring a model's speed takes a few batches. It is worth that only for a request of many more.
_BATCHES_WORTH_MEASURING = 32


class Costing:
    def __init__(self, scheduler: Scheduler, pacer: Pacer, cache: Cache, batch_tokens: int) -> None:
        self._scheduler, self._pacer, self._cache, self._batch_tokens = scheduler, pacer, cache, batch_tokens
        self._admission, self._measuring, self._tokenizing = scheduler.admission, asyncio.Lock(), Tokenizing()

    def admit_body(self, reservation: Reservation, size: int) -> None:
        reservation.least_room = 1 + size // _BODY_BYTES_PER_TOKEN
        self._hold(reservation, is_long=size > limits.LARGE_BODY_BYTES, models=[None])

    def admit_items(self, reservation: Reservation, items: Collection[Item], models: Collection[Hashable]) -> None:
        """Refuses a request before it is tokenized, if the queue that it is likely to join is full."""
        chars = sum(item.request.chars for item in items)
        reservation.items, reservation.least_room = len(items), 1 + chars // _CHARS_PER_TOKEN
        likely_tokens = max(chars // 4, len(items) * _FEWEST_TOKENS_AN_ITEM)
        is_long = len(items) > 1 and likely_tokens > self._batch_tokens * _SHORT_ARRAY
        if any(issubclass(item.task_type, StepwiseTask) for item in items):
            is_long |= likely_tokens**2 > self._batch_tokens
        if len(items) == 1:
            reservation.advice = next(iter(items)).task_type.advice
        self._hold(reservation, is_long, models)

    async def tasks(self, reservation: Reservation, models: Mapping[Item, Model]) -> list[Task]:
        with self._tokenizing.tracking(reservation, sum(item.chars for item in models)) as progress:
            return await self._tasks(progress, models)

    async def tokenize_only(self, reservation: Reservation, model: Model, chars: int, work: Callable[[], T]) -> T:
        """For a request that needs a model's tokenizer, and none of its passes."""
        reservation.least_room = 1 + chars // _CHARS_PER_TOKEN
        self._hold(reservation, is_long=False, models=[model.id])
        with self._tokenizing.tracking(reservation, chars) as progress:
            result, seconds = await self._pacer.run(chars, _timed, work)
            self._tokenizing.count(progress, chars, seconds)
            return result

    def flow_of(self, reservation: Reservation, models: Mapping[Task, Model]) -> Flow:
        work = sum(max(task.tokens, task.answer_chars // _CHARS_PER_TOKEN) for task in models)
        batch = max((model.packer.capacity for model in models.values()), default=0)
        return _flow(reservation, is_long=work > batch * (_SHORT_ARRAY if len(models) > 1 else 1))

    def admit_tasks(self, reservation: Reservation, models: Mapping[Task, Model]) -> None:
        tokens: Counter[Hashable] = Counter()
        for task, model in models.items():
            tokens[model.id] += task.tokens
        self._admission.reserve(reservation, Newcomer(self.flow_of(reservation, models), tokens))

    async def _tasks(self, progress: Progress, models: Mapping[Item, Model]) -> list[Task]:
        reservation = progress.reservation
        uncached = self._uncached(models, reservation.terms.caller) if math.isfinite(reservation.terms.deadline) else {}
        sampled: dict[Item, Task] = {}
        is_large = len(uncached) > _SAMPLED_ITEMS or sum(item.chars for item in uncached) > _SAMPLED_CHARS
        if is_large and len(uncached) > 1:
            sampled = await self._judge_sample(progress, uncached)
        tasks: list[Task] = []
        known: Counter[Model] = Counter()
        work = answer_chars = known_chars = checked = 0
        for item, model in models.items():
            tasks.append(task := sampled.get(item) or await self._task(progress, item, model))
            work, answer_chars = work + task.held_tokens + task.other_work, answer_chars + task.answer_chars
            _check_totals(work, answer_chars)
            if item in uncached:
                known[model] += task.tokens
                known_chars += item.chars
                if known.total() > checked + _TOKENS_BETWEEN_CHECKS:
                    checked, scale = known.total(), sum(each.chars for each in uncached) / known_chars
                    await self._judge(reservation, known, {each: count * scale for each, count in known.items()})
        reservation.least_room = max(reservation.least_room, answer_chars // _CHARS_PER_TOKEN)
        return tasks

    async def _task(self, progress: Progress, item: Item, model: Model) -> Task:
        task, seconds = await self._pacer.run(item.chars, _timed, partial(item.task, model))
        self._tokenizing.count(progress, item.chars, seconds)
        return task

    def _hold(self, reservation: Reservation, is_long: bool, models: Collection[Hashable]) -> None:
        flow = _flow(reservation, is_long)
        self._scheduler.loads.release(reservation)
        for model in models:
            self._admission.check_room(model, flow)
        self._scheduler.loads.hold(reservation, flow.kind, dict.fromkeys(models, 0))

    def _uncached(self, models: Mapping[Item, Model], caller: Caller) -> dict[Item, Model]:
        by_key = {item.cache_key(model, caller): item for item, model in models.items()}
        items = [item for key, item in by_key.items() if key not in self._cache] if self._cache.is_on else models
        return {item: models[item] for item in items}

    async def _judge_sample(self, progress: Progress, models: Mapping[Item, Model]) -> dict[Item, Task]:
        """Tokenizing all of a huge array would take seconds, only to refuse it."""
        sampled = {}
        for item in random.Random(0).sample(list(models), min(_SAMPLE_SIZE, len(models))):
            try:
                sampled[item], seconds = await self._pacer.run(item.chars, _timed, partial(item.task, models[item]))
            except InvalidRequest:  # The array's first bad item is the one to report.
                continue
            self._tokenizing.count(progress, item.chars, seconds)
        least, likely = {}, {}
        for model in {models[item] for item in sampled}:
            sample = [(task.tokens, item.chars) for item, task in sampled.items() if models[item] is model]
            # The model reads only a window of a long text, so a text longer than the sample's may cost no more.
            longest = max(chars for _, chars in sample)
            all_chars = sum(min(item.chars, longest) for item, each in models.items() if each is model)
            least[model] = all_chars * min(tokens / chars for tokens, chars in sample)
            likely[model] = all_chars * sum(tokens for tokens, _ in sample) / sum(chars for _, chars in sample)
        await self._judge(progress.reservation, least, likely)
        return sampled

    async def _judge(
        self, reservation: Reservation, least: Mapping[Model, float], likely: Mapping[Model, float]
    ) -> None:
        """Refuses only if the least that it can cost is too much. The advice goes by what it is likely to cost."""
        for model, tokens in likely.items():
            if tokens > _BATCHES_WORTH_MEASURING * model.packer.capacity:
                await self._measure_speed(reservation, model)
        flow = _flow(reservation, is_long=True)
        if not self._admission.fits(reservation, _newcomer(flow, least)):
            self._admission.check_time(reservation, _newcomer(flow, likely), is_exact=False)

    async def _measure_speed(self, reservation: Reservation, model: Model) -> None:
        if self._scheduler.speeds.seconds_per_token(model.id):
            return
        async with self._measuring:
            if not self._scheduler.speeds.seconds_per_token(model.id):
                passes, tokens = [], 0
                probes = itertools.cycle(model.probes)
                while tokens < (FEWEST_SAMPLES + 1) * model.packer.capacity:
                    passes.append(probe_pass(next(probes), plain=True))
                    tokens += len(passes[-1].ids)
                await self._scheduler.run(Reservation(reservation.terms, Kind.LONG), model, passes)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.thread_time()
    return work(), time.thread_time() - started


def _flow(reservation: Reservation, is_long: bool) -> Flow:
    terms = reservation.terms
    return Flow(terms.caller, Kind.RECORD if terms.is_record else Kind.LONG if is_long else Kind.SHORT)


def _newcomer(flow: Flow, tokens: Mapping[Model, float]) -> Newcomer:
    return Newcomer(flow, {model.id: int(count) for model, count in tokens.items()})


def _check_totals(tokens: int, answer_chars: int) -> None:
    if tokens > limits.MAX_REQUEST_TOKENS:
        raise LimitExceeded(
            f"The request needs the model to read over the limit of {limits.MAX_REQUEST_TOKENS:,} tokens; split it."
        )
    if answer_chars > limits.MAX_RESPONSE_CHARS:
        raise LimitExceeded(
            f"The answer would be over the limit of {limits.MAX_RESPONSE_CHARS:,} characters; "
            "lower 'top_k', or split the request."
        )
