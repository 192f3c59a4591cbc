"""Decides what the backend runs next. Everything here but `Runner.run` happens on the event loop."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass
from typing import Protocol

from anaume.callers import UNNAMED
from anaume.errors import ApiError, InferenceFailed, Unavailable
from model_server.backends.base import Scores
from model_server.scheduling.admission import Admission
from model_server.scheduling.fair_queue import FairQueue, Step
from model_server.scheduling.loads import Loads
from model_server.scheduling.packing import Packed, Packer, Pass
from model_server.scheduling.reservation import Flow, Kind, Reservation
from model_server.scheduling.speed import Speeds

log = logging.getLogger(__name__)

# There is a backlog when enough tokens wait to fill this part of a batch.
_BACKLOG = 3 / 4
# For this long after a short request's or another model's batch, the hardware counts as shared with them.
_SHARED_SECONDS = 10
# ANAUME_HANG_TIMEOUT is for texts of up to this many tokens, and grows in proportion beyond that.
_ORDINARY_TEXT = 1_024


class Runner(Protocol):
    packer: Packer
    concurrency: int
    spare: int

    @property
    def id(self) -> Hashable: ...

    def run(self, packed: Packed) -> dict[Pass, list[Scores]]: ...


@dataclass(eq=False)
class _RunningBatch:
    runner: Runner
    packed: Packed
    owners: dict[Pass, Step]
    kind: Kind
    spare: bool
    under_backlog: bool
    started: float
    hardware_seconds: float = 0
    """Its time, divided by the number of batches that the hardware ran or could have run beside it."""
    watched_seconds: float = 0
    """How long it has run while this process was awake. The clock also counts a pause, such as Ctrl-Z."""

    @property
    def allowance(self) -> float:
        return max(1, max(len(each.ids) for each in self.packed.passes) / _ORDINARY_TEXT)


class Scheduler:
    """There is no wait timer: an idle backend starts at once, and what arrives meanwhile goes next."""

    def __init__(
        self,
        queue_tokens: int,
        on_batch: Callable[[Runner, Packed, float], None],
        on_outcome: Callable[[Runner, bool], None],
        on_tokens: Callable[[str, int], None] = lambda caller, tokens: None,
    ) -> None:
        """`on_batch` hears of each good batch and its seconds. `on_outcome` hears whether each batch failed."""
        self.loads, self.speeds = Loads(queue_tokens), Speeds()
        self.admission = Admission(queue_tokens, self.loads, self.speeds)
        self._on_batch, self._on_outcome, self._on_tokens = on_batch, on_outcome, on_tokens
        self._queues: dict[Runner, FairQueue] = {}
        self._steps: dict[Step, Runner] = {}
        """Every step that is neither finished nor failed."""
        self._spent: dict[Runner, float] = {}
        """How many seconds each model has run. The one with the least goes next."""
        self._least_spent = self._shared_until = self._short_until = self._counted_at = 0.0
        self._latest: Runner | None = None
        self._changed, self._closed = asyncio.Event(), False
        self._running: set[_RunningBatch] = set()
        self._threads = ThreadPoolExecutor(256, "inference")  # A ceiling; threads start as needed.

    @property
    def held(self) -> int:
        return self.loads.room

    @property
    def longest_running(self) -> float:
        """In seconds. A batch with a very long text counts for less, so that it is not taken to be stuck."""
        return max((batch.watched_seconds / batch.allowance for batch in self._running), default=0)

    def count_watched(self, seconds: float) -> None:
        """The process has been awake for this long since the last call."""
        for batch in self._running:
            batch.watched_seconds = min(batch.watched_seconds + seconds, time.monotonic() - batch.started)

    def check_room(self) -> None:
        """The call of version 0.1.0, which knew no callers and had one queue."""
        for model in list(self.loads.by_model):
            self.admission.check_room(model, Flow(UNNAMED, Kind.SHORT))

    @contextmanager
    def admit(self, estimated_tokens: int) -> Iterator[Reservation]:
        """The call of version 0.1.0."""
        self.check_room()
        with self.holding(Reservation(least_room=estimated_tokens)) as reservation:
            yield reservation

    @contextmanager
    def holding(self, reservation: Reservation) -> Iterator[Reservation]:
        self.loads.set_tokens(reservation, None, 0)
        try:
            yield reservation
        finally:
            self.loads.release(reservation)

    async def run(self, reservation: Reservation, runner: Runner, passes: Sequence[Pass]) -> dict[Pass, list[Scores]]:
        """The scores at each pass's masks. If this is cancelled, the passes that still wait never run."""
        if self._closed:
            raise _shut_down()
        if not passes:
            return {}
        # A task whose cost depends on its scores can need more than it reserved.
        tokens = sum(len(each.ids) for each in passes)
        if tokens > reservation.tokens.get(runner.id, tokens):
            self.loads.set_tokens(reservation, runner.id, tokens)
        done = asyncio.get_running_loop().create_future()
        step = Step(reservation, reservation.flow, len(passes), deque(passes), done)
        # A model that was idle gets no credit for that time, or it would then shut the others out.
        self._spent[runner] = max(self._spent.get(runner, 0), self._least_spent)
        self._steps[step] = runner
        self._queues.setdefault(runner, FairQueue(runner.packer.capacity)).add(step)
        try:
            self._dispatch()
            await step.done
        finally:
            self._leave(step)
        return step.results

    async def forget(self, runner: Runner) -> None:
        """Returns once nothing runs on it. A batch goes on even after its callers have left."""
        while runner in self._queues or any(batch.runner is runner for batch in self._running):
            self._changed.clear()
            await self._changed.wait()
        self._spent.pop(runner, None)
        self.speeds.forget(runner.id)

    def drop_late(self) -> None:
        """Fails the requests that cannot meet their deadlines any more, so that the model works for those that can."""
        self.loads.drop_idle()
        for reservation, error in self.admission.late({step.reservation for step in self._steps}):
            for step in [step for step in self._steps if step.reservation is reservation]:
                self._fail(step, error)

    def fail_all(self, error: Callable[[], ApiError]) -> None:
        for step in list(self._steps):
            self._fail(step, error())

    def close(self) -> None:
        """Batches under way still finish. A request that needs another one fails."""
        self._closed = True
        self._threads.shutdown(wait=False)
        for step in [step for step in self._steps if step.waiting]:
            self._fail(step, _shut_down())

    def _leave(self, step: Step) -> None:
        if (runner := self._steps.pop(step, None)) and runner in self._queues:
            self._queues[runner].remove(step)
            self._drop_if_empty(runner)

    def _drop_if_empty(self, runner: Runner) -> None:
        if not self._queues[runner]:
            del self._queues[runner]
            self._changed.set()

    def _fail(self, step: Step, error: ApiError) -> None:
        self._leave(step)
        if not step.done.done():
            step.done.set_exception(error)

    def _dispatch(self) -> None:
        while self._queues:
            runner = min(self._queues, key=self._spent.__getitem__)
            spare = sum(not batch.spare for batch in self._running) >= runner.concurrency
            if spare and len(self._running) >= runner.concurrency + runner.spare:
                return
            offered = self._queues[runner].offer()
            # These were cancelled, and their tasks have yet to notice.
            if cancelled := [step for step in offered.values() if step.done.done()]:
                for step in cancelled:
                    self._leave(step)
            elif spare and not self._spare_pays(runner, offered):
                return
            else:
                with self._failing(offered):
                    self._start(runner, offered, spare)

    def _spare_pays(self, runner: Runner, offered: dict[Pass, Step]) -> bool:
        """Whether to run one more batch at once. Two batches at once each take twice as long."""
        now, is_short = time.monotonic(), self._queues[runner].next_kind is Kind.SHORT
        if is_short and all(batch.runner is runner and batch.kind is not Kind.SHORT for batch in self._running):
            return True
        if len(self._queues) > 1 or runner is not self._latest or now < self._shared_until:
            return False
        # It helps only under a backlog. A few requests do better to wait for all the threads.
        return (is_short or now >= self._short_until) and _is_backlog(runner, offered)

    def _start(self, runner: Runner, offered: dict[Pass, Step], spare: bool) -> None:
        packed, queue, now = runner.packer.pack(list(offered)), self._queues[runner], time.monotonic()
        owners = {each: offered[each] for each in packed.passes}
        batch = _RunningBatch(runner, packed, owners, queue.next_kind, spare, _is_backlog(runner, offered), now)
        future = asyncio.get_running_loop().run_in_executor(self._threads, runner.run, packed)
        # An empty context, or the batch's log lines would carry one caller's request id.
        future.add_done_callback(lambda _: self._finish(batch, future), context=Context())
        self._count_hardware_time()
        self._running.add(batch)
        queue.take(owners)
        self._drop_if_empty(runner)
        for step in dict.fromkeys(owners.values()):
            step.count_running(+1)
        self._least_spent = self._spent[runner]
        if self._latest not in (None, runner):
            self._shared_until = now + _SHARED_SECONDS
        if batch.kind is Kind.SHORT:
            self._short_until = now + _SHARED_SECONDS
        self._latest = runner

    def _finish(self, batch: _RunningBatch, future: "asyncio.Future[dict[Pass, list[Scores]]]") -> None:
        seconds = time.monotonic() - batch.started
        self._count_hardware_time()
        self._running.remove(batch)
        self._spent[batch.runner] += seconds
        self._changed.set()
        with self._failing(batch.owners):
            self._on_outcome(batch.runner, future.exception() is not None)
            results = future.result()
            self._on_batch(batch.runner, batch.packed, seconds)
            self._count_work(batch)
            for each, step in batch.owners.items():
                step.results[each] = results[each]
            for step in dict.fromkeys(batch.owners.values()):
                step.count_running(-1)
                if len(step.results) == step.size and not step.done.done():
                    self._leave(step)
                    step.done.set_result(None)
        self._dispatch()

    @contextmanager
    def _failing(self, owners: dict[Pass, Step]) -> Iterator[None]:
        """Whatever goes wrong with a batch, its requests hear of it, and the others go on."""
        try:
            yield
        except Exception:
            log.exception("A batch failed")
            for step in owners.values():
                self._fail(step, InferenceFailed("The model failed on this request's batch; retry."))

    def _count_hardware_time(self) -> None:
        now = time.monotonic()
        for batch in self._running:
            batch.hardware_seconds += (now - self._counted_at) / max(batch.runner.concurrency, len(self._running))
        self._counted_at = now

    def _count_work(self, batch: _RunningBatch) -> None:
        model, seconds_per_token = batch.runner.id, batch.hardware_seconds / batch.packed.tokens
        if batch.under_backlog:  # A small batch is slower per token, and says little of what a long request will take.
            self.speeds.add(model, seconds_per_token)
        counts: Counter[Step] = Counter()
        for each, step in batch.owners.items():
            counts[step] += len(each.ids)
        for step, tokens in counts.items():
            self.loads.of(model, step.flow).count_seconds(tokens * seconds_per_token)
            if model in step.reservation.tokens:
                self._on_tokens(step.flow.caller.name, tokens)
                self.loads.set_tokens(step.reservation, model, max(0, step.reservation.tokens[model] - tokens))


def _is_backlog(runner: Runner, offered: dict[Pass, Step]) -> bool:
    return sum(len(each.ids) for each in offered) >= runner.packer.capacity * _BACKLOG


def _shut_down() -> Unavailable:
    return Unavailable("The service shut down before this request was done; retry.")
