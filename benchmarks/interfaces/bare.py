"""The yardstick: the backend alone, on batches that are made beforehand from the passes that the requests need."""

import asyncio
import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from anaume.settings import EngineSettings
from benchmarks.interfaces.tasks import Gist, Request, Task
from model_server.backends.base import Batch, Scores
from model_server.engine import Engine
from model_server.model import Model
from model_server.passes import Pass
from model_server.scheduling.packing import Packed

# A task that has read nothing after this many requests has no work in the corpus, as `correct` has none in English.
_MOST_IDLE = 100


class Work(NamedTuple):
    requests: list[Request]
    right: list[Gist]
    batches: list[Batch]


class _Answered(NamedTuple):
    request: Request
    gist: Gist
    passes: list[Pass]

    @property
    def tokens(self) -> int:
        return sum(len(each.ids) for each in self.passes)


class _Recording(Model):
    passes: list[Pass]

    def run(self, packed: Packed) -> dict[Pass, list[Scores]]:
        self.passes += packed.passes
        return super().run(packed)

    def batches(self, passes: Sequence[Pass]) -> list[Batch]:
        return [packed.batch(self._never_offered) for packed in self.packer.pack_all(passes)]


class Bare:
    def __init__(self, bundle: Path) -> None:
        self._settings = EngineSettings(cache_size=0)
        model = _Recording.load(bundle, self._settings)
        assert isinstance(model, _Recording)
        self.model = model
        self._threads = ThreadPoolExecutor(model.concurrency + model.spare)

    def run(self, work: Work) -> None:
        """With as many batches at once as the backend takes, and no wait for any pass that depends on another."""
        list(self._threads.map(self._run, work.batches))

    def small_and_large(self, task: Task, requests: Iterator[Request], tokens: int) -> dict[str, Work]:
        """The large work is the first requests that together read `tokens`. The small is the one of median cost."""
        answered = asyncio.run(self._answer(task, requests, tokens))
        if not (by_cost := sorted((each for each in answered if each.passes), key=lambda each: each.tokens)):
            return {}
        return {"small": self._work([by_cost[(len(by_cost) - 1) // 2]]), "large": self._work(answered)}

    def _run(self, batch: Batch) -> object:
        return self.model.backend.run(batch) if batch.wanted else self.model.backend.pool(batch)

    def _work(self, answered: Sequence[_Answered]) -> Work:
        batches = self.model.batches([each for one in answered for each in one.passes])
        return Work([each.request for each in answered], [each.gist for each in answered], batches)

    async def _answer(self, task: Task, requests: Iterator[Request], tokens: int) -> list[_Answered]:
        engine, answered, read = Engine(self.model, self._settings), [], 0
        async with engine.running():
            for count in itertools.count():
                if read >= tokens or (count == _MOST_IDLE and not read):
                    break
                self.model.passes = []
                answer = json.loads((await engine.answer(request := next(requests))).json)
                answered.append(_Answered(request, task.gist(answer), self.model.passes))
                read += answered[-1].tokens
        return answered
