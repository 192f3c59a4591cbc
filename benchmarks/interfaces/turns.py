"""Times the interfaces by turns with the bare backend, and checks every answer."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from benchmarks.interfaces.bare import Bare, Work
from benchmarks.interfaces.base import Interface, Subject
from benchmarks.interfaces.tasks import Gist, Task, is_same

# A call that is quicker than this is repeated, and its median counts.
_LEAST_SECONDS = 0.15
# The bare backend has a turn before and after this many interfaces, so that each is next to one of its turns.
_BETWEEN_BARE = 2
# In some precisions, the best word can depend on what else is in its batch.
_LEAST_RIGHT = 0.9


class Timing(NamedTuple):
    seconds: float
    bare_seconds: float

    @property
    def share(self) -> float:
        return self.bare_seconds / self.seconds


def seconds_of(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _LEAST_SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def by_turns(
    subject: Subject, bare: Bare, task: Task, works: Mapping[str, Work], interfaces: Mapping[str, Interface]
) -> Iterator[tuple[str, str, Timing]]:
    """Each size and interface, with its timing."""

    def timed(name: str, size: str) -> float:
        interface, (requests, right, _) = interfaces[name], works[size]
        if size == "large" and interface.without_start_up:
            gists, seconds = interface.without_start_up(subject, task, requests)
            _check(name, gists, right)
            return seconds
        return seconds_of(lambda: _check(name, interface.ask(subject, task, requests), right))

    for size, work in works.items():
        names = [name for name, each in interfaces.items() if size in each.sizes]
        after = seconds_of(partial(bare.run, work))
        for first in range(0, len(names), _BETWEEN_BARE):
            times = {name: timed(name, size) for name in names[first : first + _BETWEEN_BARE]}
            before, after = after, seconds_of(partial(bare.run, work))
            for name, seconds in times.items():
                yield size, name, Timing(seconds, (before + after) / 2)


def _check(name: str, gists: list[Gist], right: list[Gist]) -> None:
    if len(gists) != len(right) or statistics.mean(map(is_same, gists, right)) < _LEAST_RIGHT:
        raise SystemExit(f"{name} gave wrong answers, so its time means nothing: {gists[:5]}, for {right[:5]}")
