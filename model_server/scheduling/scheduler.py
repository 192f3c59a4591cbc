"""Decides what the backend runs next. Everything here but `Runner.run` happens on the event loop."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass

from anaume.errors import ApiError, InferenceFailed, Overloaded, Unavailable
from model_server.passes import Pass, Results
from model_server.scheduling.admission import Admission, Advice
from model_server.scheduling.fair_queue import FairQueue, Step
from model_server.scheduling.packing import Packed
from model_server.scheduling.ticket import Runner, Ticket

log = logging.getLogger(__name__)

# There is a backlog when enough tokens wait to fill this part of a batch.
_BACKLOG = 3 / 4
# For this long after an interactive request's or another model's batch, the hardware counts as shared with them.
_SHARED_SECONDS = 10
# ANAUME_HANG_TIMEOUT is for texts of up to this many tokens, and grows in proportion beyond that.
_ORDINARY_TEXT = 1_024
_OVERTAKEN = "The model became too busy to finish this request in time. If it is large, send it in smaller parts."


@dataclass(eq=False)
class _Batch:
    runner: Runner
    packed: Packed
    owners: dict[Pass, Step]
    is_bulk: bool
    is_spare: bool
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
        clock: Callable[[], float],
        on_batch: Callable[[Runner, Packed, float, Counter[str]], None],
        on_outcome: Callable[[Runner, bool], None],
    ) -> None:
        """`on_batch` hears each good batch's seconds and callers' tokens. `on_outcome` hears whether each failed."""
        self.admission = Admission(queue_tokens, clock)
        self._clock, self._on_batch, self._on_outcome = clock, on_batch, on_outcome
        self._queues: dict[Runner, FairQueue] = {}
        self._steps: dict[Step, Runner] = {}
        """Every step that is neither finished nor failed."""
        self._spent: dict[Runner, float] = {}
        """How many seconds each model has run. The one with the least goes next."""
        self._least_spent = self._shared_until = self._interactive_until = self._counted_at = 0.0
        self._latest: Runner | None = None
        self._changed, self._closed = asyncio.Event(), False
        self._running: set[_Batch] = set()
        self._threads = ThreadPoolExecutor(256, "inference")  # A ceiling; threads start as needed.

    @property
    def longest_running(self) -> float:
        """In seconds. A batch with a very long text counts for less, so that it is not taken to be stuck."""
        return max((batch.watched_seconds / batch.allowance for batch in self._running), default=0)

    @contextmanager
    def admitted(self, ticket: Ticket, advice: Advice) -> Iterator[None]:
        self._count_hardware_time()
        is_free = all(len(self._running) < each.concurrency + each.spare for each in ticket.tokens)
        left = (batch.packed.cost * batch.runner.speed.now - batch.hardware_seconds for batch in self._running)
        self.admission.admit(ticket, advice, 0 if is_free else max(0, min(left) * len(self._running)))
        try:
            yield
        finally:
            self.admission.release(ticket)

    async def run(self, ticket: Ticket, runner: Runner, passes: Sequence[Pass]) -> Results:
        """The scores at each pass's masks. If this is cancelled, the passes that still wait never run."""
        if self._closed:
            raise _shut_down()
        if not passes:
            return {}
        # A task whose cost depends on its scores can need more than it stated.
        tokens = sum(each.cost for each in passes)
        self.admission.set_tokens(ticket, runner, max(tokens, ticket.tokens.get(runner, 0)))
        step = Step(ticket, len(passes), deque(passes), asyncio.get_running_loop().create_future(), self._clock())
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

    def watch(self, seconds: float) -> None:
        """Is called again and again, each time that the process has been awake for `seconds`."""
        for batch in self._running:
            batch.watched_seconds = min(batch.watched_seconds + seconds, self._clock() - batch.started)
        hopeless = set(self.admission.hopeless())
        for step in [step for step in self._steps if step.waiting and step.ticket in hopeless]:
            self._fail(step, Overloaded(cause=_OVERTAKEN))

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
            is_spare = sum(not batch.is_spare for batch in self._running) >= runner.concurrency
            if is_spare and len(self._running) >= runner.concurrency + runner.spare:
                return
            offered = self._queues[runner].offer()
            under_backlog = sum(len(each.ids) for each in offered) >= runner.packer.capacity * _BACKLOG
            # These were cancelled, and their tasks have yet to notice.
            if cancelled := [step for step in offered.values() if step.done.done()]:
                for step in cancelled:
                    self._leave(step)
            elif is_spare and not self._spare_pays(runner, under_backlog):
                return
            else:
                with self._failing(offered):
                    self._start(runner, offered, is_spare, under_backlog)

    def _spare_pays(self, runner: Runner, under_backlog: bool) -> bool:
        """Whether to run one more batch at once. Two batches at once each take twice as long."""
        now, is_bulk = self._clock(), self._queues[runner].is_bulk_next
        if not is_bulk and all(batch.runner is runner and batch.is_bulk for batch in self._running):
            return True
        if len(self._queues) > 1 or runner is not self._latest or now < self._shared_until:
            return False
        # It helps only under a backlog. A few requests do better to wait for all the threads.
        return under_backlog and not (is_bulk and now < self._interactive_until)

    def _start(self, runner: Runner, offered: dict[Pass, Step], is_spare: bool, under_backlog: bool) -> None:
        packed, queue, now = runner.packer.pack(list(offered)), self._queues[runner], self._clock()
        owners = {each: offered[each] for each in packed.passes}
        batch = _Batch(runner, packed, owners, queue.is_bulk_next, is_spare, under_backlog, now)
        self._count_hardware_time()
        future = asyncio.get_running_loop().run_in_executor(self._threads, runner.run, packed)
        # An empty context, or the batch's log lines would carry one caller's request id.
        future.add_done_callback(lambda _: self._finish(batch, future), context=Context())
        self._running.add(batch)
        queue.take(owners)
        self._drop_if_empty(runner)
        for step in dict.fromkeys(owners.values()):
            step.count_running(+1, now)
        self._least_spent = self._spent[runner]
        if self._latest not in (None, runner):
            self._shared_until = now + _SHARED_SECONDS
        if not batch.is_bulk:
            self._interactive_until = now + _SHARED_SECONDS
        self._latest = runner

    def _finish(self, batch: _Batch, future: "asyncio.Future[Results]") -> None:
        runner, now, by_caller = batch.runner, self._clock(), Counter[str]()
        self._count_hardware_time()
        self._running.remove(batch)
        self._spent[runner] += now - batch.started
        self._changed.set()
        with self._failing(batch.owners):
            self._on_outcome(runner, future.exception() is not None)
            for each, step in batch.owners.items():
                step.results[each], ticket = future.result()[each], step.ticket
                self.admission.set_tokens(ticket, runner, max(0, ticket.tokens.get(runner, 0) - each.cost))
                by_caller[ticket.terms.caller.name] += len(each.ids)
            self._on_batch(runner, batch.packed, now - batch.started, by_caller)
            if any(step in self._steps for step in batch.owners.values()):  # Or the sample would outlast a reset.
                runner.speed.add(batch.hardware_seconds / batch.packed.cost, batch.under_backlog)
            for step in dict.fromkeys(batch.owners.values()):
                step.count_running(-1, now)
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
        now = self._clock()
        for batch in self._running:
            batch.hardware_seconds += (now - self._counted_at) / max(batch.runner.concurrency, len(self._running))
        self._counted_at = now


def _shut_down() -> Unavailable:
    return Unavailable("The service shut down before this request was done; retry.")
