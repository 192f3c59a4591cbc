"""Keeps the work on large requests from holding up the event loop."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from anaume.callers import Caller
from anaume.errors import Overloaded

T = TypeVar("T")

# Tokenizing this many characters takes a millisecond or two. Smaller work is not worth handing to a thread.
_SLICE = 2_000
# Larger work has a thread of its own, so that it never holds up a request of ordinary size.
_LARGE = 10_000
# A caller may have this much waiting for the threads, which is a few seconds' work.
_MOST_WAITING = 2_000_000


class Pacer:
    def __init__(self) -> None:
        # More threads would only compete with the loop for the interpreter.
        self._thread, self._large_thread = ThreadPoolExecutor(1, "text"), ThreadPoolExecutor(1, "large-text")
        self._lines: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._waiting, self._since_yield = Counter[Caller](), 0

    async def run(self, caller: Caller, size: int, work: Callable[[], T], may_refuse: bool = True) -> T:
        """Calls `work`, whose cost is like that of tokenizing `size` characters."""
        if size <= _SLICE:
            self._since_yield += max(size, 100)
            if self._since_yield > _SLICE:
                self._since_yield = 0
                await asyncio.sleep(0)
            return work()
        if may_refuse and self._waiting[caller] > _MOST_WAITING:
            raise Overloaded(cause="Too many long texts are waiting to be split into tokens.")
        thread = self._large_thread if size > _LARGE else self._thread
        self._waiting[caller] += size
        try:
            # A thread's queue holds one job of each caller, so that callers take turns however many jobs each has.
            async with self._lines.setdefault((thread, caller), asyncio.Lock()):
                return await asyncio.wrap_future(thread.submit(work))
        finally:
            self._waiting[caller] -= size

    def close(self) -> None:
        for thread in (self._thread, self._large_thread):
            thread.shutdown(wait=False, cancel_futures=True)
