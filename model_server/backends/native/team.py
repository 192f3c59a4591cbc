"""The threads of one model, and how the batches that are under way share them."""

import ctypes
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from model_server.backends.native.library import Library
from model_server.backends.native.operands import Indexes2, cells

# Counters are kept a line of the cache apart, so that one thread does not slow another.
_COUNTERS_IN_A_LINE = 8


class _Run:
    """One walk through a table of calls. A helper that is late may outlive it, so it keeps what the calls refer to."""

    def __init__(self, library: Library, table: Indexes2, referred: object, most_threads: int) -> None:
        progress = np.zeros((len(table), most_threads + 1, _COUNTERS_IN_A_LINE), np.int64)
        self._walk, self._referred = library.walk, (table, progress, referred)
        self.threads, self.failures = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._arguments = np.fromiter(cells((table, progress, self.threads, self.failures)), np.int64)
        self.helpers: dict[int, Future[None]] = {}

    def walk(self, thread: int) -> None:
        unused = ctypes.byref(ctypes.c_int64())
        self._walk(unused, unused, self._arguments.ctypes.data, 0, 0, 0, thread)


class Team:
    """A run that is alone has all the threads, and runs that overlap share them equally. Each caller counts as one."""

    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.threads = library, threads
        self._helpers = ThreadPoolExecutor(max(1, threads - 1), "kernels")
        self._runs: list[_Run] = []
        self._lock = threading.Lock()

    def run(self, table: Indexes2, referred: object) -> None:
        run = _Run(self.library, table, referred, self.threads)
        try:
            with self._lock:
                self._runs.append(run)
                self._share()
            run.walk(0)
        finally:
            with self._lock:
                run.threads[0] = 0
                self._runs.remove(run)
                self._share()
        if run.failures[0]:  # Only code with bounds checks can fail.
            raise IndexError("A kernel went outside an array.")

    def close(self) -> None:
        self._helpers.shutdown()

    def _share(self) -> None:
        for index, run in enumerate(self._runs):
            run.threads[0] = threads = max(1, (self.threads + index) // len(self._runs))
            for thread in range(1, threads):
                if thread not in run.helpers or run.helpers[thread].done():
                    try:
                        run.helpers[thread] = self._helpers.submit(run.walk, thread)
                    except RuntimeError:  # The system allows no more threads, or Python is exiting.
                        self._helpers.shutdown(wait=False, cancel_futures=True)
