"""Approximate ranking: each text is scored only where it differs from the first, and the first only in those places."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from model_server.tasks.differences import Difference, differences
from model_server.tasks.scoring import ScoredText

# A change also moves the scores of the tokens around it, so this many on each side are scored too.
NEIGHBOURS = 2
# This many tokens stay in sight between two that one pass hides. That is enough while the rest of the text is in sight.
NARROW_GAP = 3
# The first text is scored wherever any other differs, so its gap widens with their number, up to this.
WIDE_GAP = 7


class Variants:
    def __init__(self, texts: Sequence[ScoredText], is_whole: bool) -> None:
        """If `is_whole`, all of the first text is scored, so that `sums` leaves nothing out."""
        self._first, first_ids = texts[0], _ids(texts[0])
        self._places = {text: _widened(differences(first_ids, _ids(text)), len(first_ids)) for text in texts}
        wanted = {text: np.full(len(text.pieces), is_whole and text is self._first) for text in texts}
        for text, places in self._places.items():
            for old, new in places:
                wanted[self._first][old.start : old.stop] = wanted[text][new.start : new.stop] = True
        first_gap = WIDE_GAP if is_whole else min(WIDE_GAP, NARROW_GAP + len(texts) - 2)
        self.groups = {
            text: text.groups(np.flatnonzero(each).tolist(), first_gap if text is self._first else NARROW_GAP)
            for text, each in wanted.items()
        }

    def sums(self, read: Mapping[ScoredText, Mapping[int, float]]) -> dict[ScoredText, float]:
        """Each text's log-probability, from those of the tokens that were read. It lacks those that none changes."""
        up_to = [0, *accumulate(read[self._first].get(index, 0) for index in range(len(self._first.pieces)))]
        return {
            text: up_to[-1]
            + math.fsum(read[text][index] for _, new in places for index in new)
            - math.fsum(up_to[old.stop] - up_to[old.start] for old, _ in places)
            # All of them, since texts with the same tokens can still differ in their unknown characters.
            + math.fsum(map(text.charge, range(len(text.pieces))))
            for text, places in self._places.items()
        }


def _ids(text: ScoredText) -> list[int]:
    return [piece.id for piece in text.pieces]


def _widened(found: Sequence[Difference], old_length: int) -> list[Difference]:
    """Each with its neighbours. A token that lies close to two of them goes to the left one."""
    widened, done = [], 0
    next_starts = [*(old.start for old, _ in found), old_length][1:]
    for (old, new), next_start in zip(found, next_starts, strict=True):
        left, right = min(NEIGHBOURS, old.start - done), min(NEIGHBOURS, next_start - old.stop)
        widened.append(Difference(*(range(each.start - left, each.stop + right) for each in (old, new))))
        done = old.stop + right
    return widened
