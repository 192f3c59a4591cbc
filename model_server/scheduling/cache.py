"""Remembers answers, and lets identical requests that arrive together wait for one computation."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

# Memory is bounded as if every answer were this large; an ordinary one is under a quarter of it.
_BYTES_PER_ENTRY = 4096


class Cache:
    def __init__(self, size: int) -> None:
        self._size, self._bytes = size, 0
        self._answers: OrderedDict[Hashable, bytes] = OrderedDict()
        self._pending: dict[Hashable, asyncio.Future[bytes | None]] = {}

    @property
    def is_on(self) -> bool:
        return bool(self._size)

    def get(self, key: Hashable) -> bytes | None:
        if key in self._answers:
            self._answers.move_to_end(key)
        return self._answers.get(key)

    def put(self, key: Hashable, answer: bytes) -> None:
        room = self._size * _BYTES_PER_ENTRY
        if len(answer) > max(_BYTES_PER_ENTRY, room // 64):  # One answer must not push out all the others.
            return
        self._bytes += len(answer) - len(self._answers.pop(key, b""))
        self._answers[key] = answer
        while len(self._answers) > self._size or self._bytes > room:
            self._bytes -= len(self._answers.popitem(last=False)[1])

    def pending(self, key: Hashable) -> "asyncio.Future[bytes | None] | None":
        """The answer that another request is computing. It becomes None if that request fails or leaves."""
        return self._pending.get(key)

    @contextmanager
    def computing(self, keys: Collection[Hashable]) -> "Iterator[dict[Hashable, bytes]]":
        """Other requests may wait for these keys. They get the answers that the block puts in the dictionary."""
        pending = {key: asyncio.get_running_loop().create_future() for key in keys}
        self._pending |= pending
        answers: dict[Hashable, bytes] = {}
        try:
            yield answers
        finally:
            for key, future in pending.items():
                future.set_result(answers.get(key))
                del self._pending[key]
