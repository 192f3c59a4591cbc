"""Fills several blanks together: a beam search from left to right."""

import heapq
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

from model_server.backends.base import Scores
from model_server.passes import Pass, Results
from model_server.tasks.windows import Window


class Beam(NamedTuple):
    log_probability: float
    tokens: tuple[int, ...]


def best(scores: Scores) -> Iterable[tuple[int, float]]:
    return zip(scores.best_ids.tolist(), scores.best.tolist(), strict=True)


def search(
    masks: Sequence[tuple[Window, int]], first: Scores, width: int
) -> Generator[list[Pass], Results, list[Beam]]:
    """Yields each step's passes, and is sent their results. `first` ranks the first mask with all still masked."""
    beams = [Beam(value, (token,)) for token, value in best(first)]
    for window, position in masks[1:]:
        passes = []
        for beam in beams:
            ids = window.ids.copy()
            for (other, place), token in zip(masks, beam.tokens, strict=False):
                if (here := other.first + place - window.first) >= 1:  # Otherwise that mask lies before this window.
                    ids[here] = token
            passes.append(Pass(ids, [position], width))
        results = yield passes
        longer = (
            Beam(beam.log_probability + value, (*beam.tokens, token))
            for beam, each in zip(beams, passes, strict=True)
            for token, value in best(results[each][0])
        )
        beams = heapq.nlargest(width, longer, key=lambda beam: beam.log_probability)
    return beams
