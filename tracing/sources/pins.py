"""Keeps a trace on the commits that an earlier one used, and notes the commits that it uses itself.

A source can lead to several downloads: its tokenizer, an adapter's base, or a name in an archive's settings. The pins
are held for the whole trace, and not passed along, so that no such download can miss them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_GIVEN_AND_USED: ContextVar[tuple[Mapping[str, str], dict[str, str]]] = ContextVar("pins")


def reference(name: str, revision: str | None = None) -> str:
    """The key of a pin. Caches and saved jobs hold these."""
    return f"{name}@{revision}" if revision else name


@contextmanager
def staying_on(pins: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yields a dictionary that gains a pin for each download in the block."""
    used: dict[str, str] = {}
    token = _GIVEN_AND_USED.set((pins, used))
    try:
        yield used
    finally:
        _GIVEN_AND_USED.reset(token)


def pinned(key: str) -> str | None:
    given, used = _GIVEN_AND_USED.get(({}, {}))
    return used.get(key) or given.get(key)


def pin(key: str, value: str) -> None:
    _GIVEN_AND_USED.get(({}, {}))[1][key] = value
