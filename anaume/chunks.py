"""Splits any number of requests into arrays of a size that the service can take. It does no I/O of its own."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from anaume import limits

T = TypeVar("T")

# The errors that an array can get for being too large, or for one item that cannot be in any array.
_SIZE_CODES = {"limit_exceeded", "body_too_large", "unreadable_body", "overloaded", "deadline_exceeded", "no_room"}
# A chunk's size is in estimated tokens. It grows until a call takes about this long, whatever the model and hardware.
_CALL_SECONDS = 2
_FIRST_SIZE, _LARGEST_SIZE = 4_096, limits.MAX_REQUEST_TOKENS // 4
_PASS_TOKENS = 512
_CORRECT_PASSES = 8
# So that even the largest chunk fills only half of a body.
_BYTES_PER_TOKEN = limits.MAX_BODY_BYTES // 2 // _LARGEST_SIZE


def estimated_tokens(request: object) -> int:
    if not isinstance(request, Mapping):
        return 1
    texts = request.get("texts") or [request.get("text")]
    lengths = [len(text) for text in texts if isinstance(text, str)] if isinstance(texts, list) else []
    # A plain fill reads its text once. The rest read it about once for each token, unless they are approximate.
    is_plain = request.get("task") in (None, "fill") and not any(map(request.get, ("targets", "joint", "whole_word")))
    passes = 1 if is_plain else limits.APPROXIMATE_PASSES if request.get("approximate") is True else _PASS_TOKENS
    if request.get("task") == "correct" and not request.get("confusions"):
        passes = _CORRECT_PASSES
    elif request.get("task") == "sparse":
        passes = 1
    before = min(len(prefix), _PASS_TOKENS) if isinstance(prefix := request.get("prefix"), str) else 0
    return 2 + sum((before + length) * min(length, passes) for length in lengths)


def size_of(request: object, body: bytes) -> int:
    """Its bytes count too, because a short text can come with a large profile."""
    return max(estimated_tokens(request), len(body) // _BYTES_PER_TOKEN)


@dataclass
class Chunk(Generic[T]):
    items: list[T] = field(default_factory=list)
    size: int = 0
    taken_at: float = field(default_factory=time.monotonic)


class Chunks(Generic[T]):
    def __init__(self, items: Iterator[T], size_of: Callable[[T], int]) -> None:
        self._items, self._size_of, self._size = items, size_of, _FIRST_SIZE
        self._returned: deque[T] = deque()

    def take(self) -> Chunk[T] | None:
        chunk = Chunk[T]()
        while chunk.size < self._size and len(chunk.items) < limits.MAX_ARRAY_LENGTH:
            if (item := self._returned.popleft() if self._returned else next(self._items, None)) is None:
                break
            if chunk.items and chunk.size + self._size_of(item) > self._size:
                self._returned.appendleft(item)
                break
            chunk.items.append(item)
            chunk.size += self._size_of(item)
        return chunk if chunk.items else None

    def note_answered(self, chunk: Chunk[T]) -> None:
        growth = min(2, _CALL_SECONDS / max(1e-3, time.monotonic() - chunk.taken_at))
        self._size = max(1, min(_LARGEST_SIZE, int(self._size * growth)))

    def split(self, chunk: Chunk[T], code: str) -> bool:
        """If smaller chunks may escape the error with this code, its items are handed out again in such chunks."""
        if may_help := code in _SIZE_CODES and len(chunk.items) > 1:
            self._returned.extendleft(reversed(chunk.items))
            self._size = max(1, chunk.size // 2)
        return may_help
