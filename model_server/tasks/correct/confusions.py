"""Finds the places in a text where one string of a group could be replaced by another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from anaume.errors import LimitExceeded
from anaume.limits import MAX_REPLACEMENTS, MAX_TARGET_CHARS
from model_server.tasks.correct.look_alikes import LOOK_ALIKES

# A scanner tends to repeat a mistake, and two in one word hide each other: with only one of them mended, コ一ヒ一 is
# still no word. So the same replacement in two places this close together is also tried as one edit.
_REPEAT_GAP = 3
LONGEST_EDIT = 2 * MAX_TARGET_CHARS + _REPEAT_GAP


class Edit(NamedTuple):
    """A replacement for the characters `[start, end)` of the text as sent."""

    start: int
    end: int
    replacement: str
    parts: tuple["Edit", ...] = ()
    """The two edits that it stands for, if it is a pair."""


def possible_edits(text: str, groups: Sequence[Sequence[str]] | None, is_allowed: Callable[[str], bool]) -> list[Edit]:
    """From left to right. Matches may overlap, and a string may be in several groups."""
    edits: list[Edit] = []
    for original, others in (_BUILT_IN if groups is None else _alternatives(groups)).items():
        starts = list(_occurrences(original, text))
        for other in filter(is_allowed, others if starts else ()):
            singles = [Edit(start, start + len(original), other) for start in starts]
            edits += singles
            edits += (
                Edit(first.start, second.end, edited(text, first.start, second.end, (first, second)), (first, second))
                for first, second in pairwise(singles)
                if 0 <= second.start - first.end <= _REPEAT_GAP
            )
            if len(edits) > MAX_REPLACEMENTS:
                raise LimitExceeded(
                    f"The text has over the limit of {MAX_REPLACEMENTS:,} possible replacements; split it, "
                    "or send fewer 'confusions'."
                )
    return sorted(edits)


def edited(text: str, start: int, end: int, edits: Iterable[Edit]) -> str:
    """`text[start:end]` with the edits, which lie inside it and do not overlap."""
    parts: list[str] = []
    for edit in sorted(edits):
        parts += text[start : edit.start], edit.replacement
        start = edit.end
    return "".join(parts) + text[start:end]


def _alternatives(groups: Sequence[Sequence[str]]) -> dict[str, set[str]]:
    others: dict[str, set[str]] = {}
    for group in groups:
        for each in group:
            others.setdefault(each, set()).update(set(group) - {each})
    return others


def _occurrences(string: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(string, start + 1)) >= 0:
        yield start


_BUILT_IN = LOOK_ALIKES
