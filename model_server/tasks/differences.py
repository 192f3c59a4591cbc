"""Finds where two sequences of tokens differ, in a time that is linear in their length."""

from collections.abc import Sequence
from typing import NamedTuple

# Two sequences are in step again once this many tokens in a row are the same. Fewer are often the same by chance.
_IN_STEP = 3


class Difference(NamedTuple):
    """One sequence has `new` in the place where the other has `old`. Either may be empty."""

    old: range
    new: range


def common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many tokens are the same at the start, and how many of the rest at the end."""
    before = _common_length(old, new, 0, 0)
    return before, _common_length(old[before:][::-1], new[before:][::-1], 0, 0)


def differences(old: Sequence[int], new: Sequence[int]) -> list[Difference]:
    """From left to right. They are not always the fewest, which can take quadratic time to find."""
    before, after = common_ends(old, new)
    old, new = old[: len(old) - after], new[: len(new) - after]
    found, old_at, new_at = [], before, before
    while old_at < len(old) or new_at < len(new):
        old_end, new_end = _in_step_again(old, new, old_at, new_at)
        found.append(Difference(range(old_at, old_end), range(new_at, new_end)))
        same = _common_length(old, new, old_end, new_end)
        old_at, new_at = old_end + same, new_end + same
    return found


def _common_length(old: Sequence[object], new: Sequence[object], old_at: int, new_at: int) -> int:
    most = min(len(old) - old_at, len(new) - new_at)
    return next((count for count in range(most) if old[old_at + count] != new[new_at + count]), most)


def _in_step_again(old: Sequence[int], new: Sequence[int], old_at: int, new_at: int) -> tuple[int, int]:
    """The nearest places at which both go on in the same way, or else their ends."""
    old_runs: dict[tuple[int, ...], int] = {}
    new_runs: dict[tuple[int, ...], int] = {}
    for old_place, new_place in zip(range(old_at, len(old)), range(new_at, len(new)), strict=False):
        old_runs.setdefault(old_run := tuple(old[old_place : old_place + _IN_STEP]), old_place)
        new_runs.setdefault(new_run := tuple(new[new_place : new_place + _IN_STEP]), new_place)
        for run in (old_run, new_run):
            if run in old_runs and run in new_runs:
                return old_runs[run], new_runs[run]
    return len(old), len(new)
