"""Finds the places in a text where one string of a group could be replaced by another."""

from collections.abc import Callable, Sequence

from anaume.errors import LimitExceeded
from anaume.limits import MAX_REPLACEMENTS, MAX_TARGET_CHARS
from model_server.tasks.correct.edits import REPEAT_GAP, Edit, occurrences, pairs

LONGEST_EDIT = 2 * MAX_TARGET_CHARS + REPEAT_GAP

Groups = Sequence[Sequence[str]]


def possible_edits(text: str, groups: Groups, is_allowed: Callable[[str], bool]) -> list[Edit]:
    """From left to right. Matches may overlap, and a string may be in several groups."""
    edits: list[Edit] = []
    for original, others in _alternatives(groups).items():
        starts = list(occurrences(original, text))
        for other in filter(is_allowed, others if starts else ()):
            singles = [Edit(start, start + len(original), other) for start in starts]
            edits += (*singles, *pairs(text, singles))
            if len(edits) > MAX_REPLACEMENTS:
                raise LimitExceeded(
                    f"The text has over the limit of {MAX_REPLACEMENTS:,} possible replacements; split it, "
                    "or send fewer 'confusions'."
                )
    return sorted(edits)


def _alternatives(groups: Groups) -> dict[str, set[str]]:
    """An empty string lets the others of its group be deleted. It is not itself replaced, since it is everywhere."""
    others: dict[str, set[str]] = {}
    for group in groups:
        for each in filter(None, group):
            others.setdefault(each, set()).update(set(group) - {each})
    return others
