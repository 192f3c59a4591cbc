"""Asks one model for its answers, and frees it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anaume.api.tasks import ANSWERS
from anaume.errors import InvalidRequest
from anaume.pieces import join_answers, located, split_request
from anaume.settings import StoreSettings
from anaume.usage import Usage
from anaume_batch.options import Options
from anaume_batch.runners.worker import records_in_flight
from anaume_eval.examples import Example
from anaume_eval.judges.base import Judge
from model_server.embedded import private_engine
from model_server.engine import Engine


@dataclass(frozen=True)
class Judged:
    tally: Any
    usages: list[Usage]
    """For each request that it took."""


@dataclass(frozen=True)
class Run:
    outcomes: list[Judged | str]
    """For each example. A string says why it was refused."""
    seconds: float


def run_model(
    folder: Path,
    examples: Sequence[Example],
    judge: Judge[Any],
    options: Options,
    settings: StoreSettings,
    on_records: Callable[[int], None],
) -> Run:
    engine = private_engine(folder, settings.model_copy(update={"cache_size": 0}))  # Repeats would inflate the speed.
    outcomes: list[Judged | str] = [""] * len(examples)
    waiting = enumerate(examples)

    async def ask() -> None:
        for index, example in waiting:
            outcomes[index] = await _outcome(engine, example, judge, options)
            on_records(1)

    async def run() -> float:
        async with engine.running():
            started = time.monotonic()
            await asyncio.gather(*(ask() for _ in range(records_in_flight(engine, options, settings))))
            seconds = time.monotonic() - started
        for model in engine.registry.models:
            await engine.scheduler.forget(model)
            model.close()
        return seconds

    return Run(outcomes, asyncio.run(run()))


async def _outcome(engine: Engine, example: Example, judge: Judge[Any], options: Options) -> Judged | str:
    """A long text to correct goes in the same pieces as from a client or a batch job, so it gets the same answer."""
    answers: dict[int, Any] = {}
    usages = []
    for start, piece in split_request(example.fields | judge.changes(example)).items():
        usages.append(usage := Usage())
        try:
            answers[start] = ANSWERS[options.task].model_validate_json((await engine.answer(piece, usage=usage)).json)
        except InvalidRequest as error:
            return located(error, start)
    answer = join_answers(example.request.text, answers) if options.task == "correct" else answers[0]
    try:
        return Judged(judge.tally(example, answer), usages)
    except InvalidRequest as error:
        return str(error)
