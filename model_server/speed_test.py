"""The short speed test of `anaume verify`."""

import asyncio
import math
import statistics
import sys
import time
from typing import NamedTuple

from anaume.api.requests import parse_request
from anaume.bundle.probes import Probe
from anaume.errors import InvalidRequest
from anaume.settings import EngineSettings
from anaume.usage import Usage
from model_server.engine import Engine
from model_server.model import Model
from model_server.tasks import TASKS

# This part of a task's time goes to one request at a time.
_ALONE = 1 / 5


class Sample(NamedTuple):
    request: dict[str, object]
    texts: int
    tokens_in_text: int
    cost: int


class Speed(NamedTuple):
    sample: Sample
    tokens_read: int
    alone_ms: float
    answers_per_second: float


def measure_speed(model: Model, settings: EngineSettings, seconds: float) -> dict[str, Speed | str]:
    """Each task's speed through the engine with no HTTP or cache, or else why this bundle cannot do the task."""
    samples = {task: _sample(model, task) for task in TASKS}
    possible = {task: each for task, each in samples.items() if isinstance(each, Sample)}

    async def run() -> dict[str, Speed]:
        engine = Engine(model, settings.model_copy(update={"cache_size": 0, "queue_tokens": sys.maxsize}))
        speeds, end = dict[str, Speed](), time.perf_counter() + seconds
        async with engine.running():
            for task, each in possible.items():
                share = (end - time.perf_counter()) / (len(possible) - len(speeds))
                speeds[task] = await _measure(engine, model, each, share)
        return speeds

    speeds = asyncio.run(run())
    return {task: each if isinstance(each, str) else speeds[task] for task, each in samples.items()}


def _sample(model: Model, task: str) -> Sample | str:
    """A request for the probe sentence whose cost is nearest to the mean. If the task takes none, its reason.

    A slow machine answers only a few requests, so with a mix of sentences each machine would measure other sizes.
    """
    samples, reason = [], "The bundle has no probe sentences."
    for probe in (probe for probe in model.probes if probe.text):
        request, texts = _request(task, probe)
        try:
            cost = TASKS[task](model, parse_request(TASKS[task].request_type, request), False).tokens
            samples.append(Sample(request, texts, len(probe.ids), cost))
        except InvalidRequest as error:
            reason = str(error)
    if not samples:
        return reason
    mean = statistics.mean(each.cost for each in samples)
    return min(samples, key=lambda each: (not each.cost, abs(each.cost - mean)))


def _request(task: str, probe: Probe) -> tuple[dict[str, object], int]:
    """With its number of texts."""
    if task == "rank":
        return {"task": task, "texts": [probe.text, f"{probe.text}!"]}, 2
    blank = {"mask_index": probe.masks[0].position} if task == "fill" else {}
    return {"task": task, "text": probe.text, **blank}, 1


async def _measure(engine: Engine, model: Model, sample: Sample, seconds: float) -> Speed:
    """One request at a time, and then enough at once to fill every batch."""
    end, usage = time.perf_counter() + seconds, Usage()

    async def call(until: float) -> list[float]:
        """At least one request, and more while another is likely to be done in time."""
        latencies: list[float] = []
        while (started := time.perf_counter()) + sum(latencies[-1:]) < until or not latencies:
            await engine.answer(sample.request, usage=usage)
            latencies.append(time.perf_counter() - started)
        return latencies

    alone = await call(end - seconds * (1 - _ALONE))
    tokens_read, started = usage.tokens_read // len(alone), time.perf_counter()
    callers = math.ceil(2 * model.concurrency * model.packer.capacity / max(tokens_read, sample.tokens_in_text))
    answers = sum(map(len, await asyncio.gather(*(call(end) for _ in range(callers)))))
    return Speed(sample, tokens_read, 1e3 * statistics.median(alone), answers / (time.perf_counter() - started))
