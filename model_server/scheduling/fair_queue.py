"""One model's waiting passes, in the order that start-time fair queuing gives them."""

import asyncio
import heapq
from bisect import insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from model_server.backends.base import Scores
from model_server.passes import Pass
from model_server.scheduling.ticket import Lane, Ticket


@dataclass(eq=False)
class Step:
    """The passes that one request needs from one model before it can go on."""

    ticket: Ticket
    size: int
    waiting: deque[Pass]
    done: "asyncio.Future[None]"
    since: float
    results: dict[Pass, list[Scores]] = field(default_factory=dict)
    running: int = 0

    def count_running(self, change: int, now: float) -> None:
        """Counts batches that start or end, and adds the time since the last one to the queue's or the model's."""
        if self.running:
            self.ticket.model_seconds += now - self.since
        else:
            self.ticket.queue_seconds += now - self.since
        self.running, self.since = self.running + change, now


class FairQueue:
    """Each lane has a tag, which grows by its tokens over its weight. The lane with the least tag goes next."""

    def __init__(self, batch_tokens: int) -> None:
        self._batch_tokens = batch_tokens
        self._steps: dict[Lane, list[Step]] = {}
        self._tags: dict[Lane, float] = {}
        self._least_tag = 0.0

    def __bool__(self) -> bool:
        return bool(self._steps)

    @property
    def is_bulk_next(self) -> bool:
        return min(self._steps, key=self._turn).is_bulk

    def add(self, step: Step) -> None:
        # A lane that was idle gets no credit for that time, or it would then shut the others out.
        if (lane := step.ticket.lane) not in self._steps:
            self._tags[lane] = max(self._tags.get(lane, 0), self._least_tag)
        # A request of several steps keeps its place.
        insort(self._steps.setdefault(lane, []), step, key=lambda each: each.ticket.number)

    def remove(self, step: Step) -> None:
        if step.waiting and (steps := self._steps.get(step.ticket.lane)):
            step.waiting.clear()
            steps.remove(step)
            if not steps:
                del self._steps[step.ticket.lane]

    def offer(self) -> dict[Pass, Step]:
        """Two batches' worth of passes for the packer to choose from, the most deserving first.

        They are all bulk or all interactive, so that a short request does not wait for a batch that an array filled.
        """
        is_bulk = self.is_bulk_next
        others = min((self._turn(lane) for lane in self._steps if lane.is_bulk != is_bulk), default=float("inf"))
        lanes = [self._tagged(lane) for lane in self._steps if lane.is_bulk == is_bulk and self._turn(lane) <= others]
        offered, tokens = {}, 0
        for _, each, step in heapq.merge(*lanes, key=itemgetter(0)):
            offered[each] = step
            if (tokens := tokens + len(each.ids)) >= 2 * self._batch_tokens:
                break
        return offered

    def take(self, passes: dict[Pass, Step]) -> None:
        self._least_tag = max(self._least_tag, min(self._tags[lane] for lane in self._steps))
        weights = {lane: self._weight(lane) for lane in self._steps}
        for each, step in passes.items():
            self._tags[step.ticket.lane] += each.cost / weights[step.ticket.lane]
            if len(step.waiting) > 1:
                step.waiting.remove(each)
            else:
                self.remove(step)

    def _weight(self, lane: Lane) -> float:
        """A caller cannot get more of the model by using both of its lanes."""
        return lane.caller.weight / (1 + (Lane(lane.caller, not lane.is_bulk) in self._steps))

    def _turn(self, lane: Lane) -> float:
        """An interactive lane may be one batch ahead of its share, so that a lightly used one always goes next."""
        return self._tags[lane] - (0 if lane.is_bulk else self._batch_tokens / self._weight(lane))

    def _tagged(self, lane: Lane) -> Iterator[tuple[float, Pass, Step]]:
        tag, weight = self._tags[lane], self._weight(lane)
        for step in self._steps[lane]:
            for each in step.waiting:
                yield tag, each, step
                tag += each.cost / weight
