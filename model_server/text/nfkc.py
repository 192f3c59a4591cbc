"""NFKC that remembers where each character came from."""

import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

_nfkc = partial(unicodedata.normalize, "NFKC")


class Aligned(NamedTuple):
    """`text[i]` came from `source[starts[i]:ends[i]]`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]


def unchanged(source: str) -> Aligned:
    return Aligned(source, range(len(source)), range(1, len(source) + 1))


def normalize(source: str) -> Aligned:
    text = _nfkc(source)
    if text == source:
        return unchanged(source)
    starts: list[int] = []
    ends: list[int] = []
    start = 0
    for end in range(1, len(source) + 1):
        if end == len(source) or _is_boundary(source[start:end], source[end]):
            length = len(_nfkc(source[start:end]))
            starts += [start] * length
            ends += [end] * length
            start = end
    return Aligned(text, starts, ends)


def _is_boundary(before: str, character: str) -> bool:
    if unicodedata.combining(unicodedata.normalize("NFKD", character)[0]):
        return False
    # Some starters still compose with what precedes them, as Hangul jamo do.
    return _nfkc(before + character) == _nfkc(before) + _nfkc(character)
