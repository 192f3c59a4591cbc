"""For backends whose graph reads padded rows and scores every token: from a batch to rows, and back to its scores."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from anaume.limits import MAX_MASKS
from model_server.backends.base import Batch, Floats, Ints, Scores


class Rows(NamedTuple):
    """The graph's inputs, which `anaume.bundle.files` describes."""

    token_ids: Ints
    position_ids: Ints
    segment_ids: Ints
    masked: Ints


def to_rows(batch: Batch) -> Rows:
    lengths = np.diff(batch.boundaries).tolist()
    # Attention is quadratic in a row's length, so with no fixed shape the rows are only as long as the longest text.
    most_rows, length = batch.shape or (len(lengths), max(lengths))
    order = range(len(lengths)) if batch.shape else sorted(range(len(lengths)), key=lambda text: -lengths[text])
    rows = first_fit([lengths[text] for text in order], most_rows, length)
    token_ids, position_ids, segment_ids = np.zeros((3, *(batch.shape or (len(rows), length))), np.int64)
    places = np.empty_like(batch.token_ids)
    for row, indices in enumerate(rows):
        column = 0
        for segment, text in enumerate((order[index] for index in indices), 1):
            tokens, columns = slice(*batch.boundaries[text : text + 2]), slice(column, column + lengths[text])
            token_ids[row, columns], segment_ids[row, columns] = batch.token_ids[tokens], segment
            position_ids[row, columns] = np.arange(lengths[text])
            places[tokens] = row * length + column + position_ids[row, columns]
            column = columns.stop
    masked = places[[wanted.position for wanted in batch.wanted]] if batch.wanted else places
    return Rows(token_ids, position_ids, segment_ids, masked)


def first_fit(lengths: Sequence[int], most_rows: int, length: int, masks: Sequence[int] = ()) -> list[list[int]]:
    """Each row's indices into `lengths`. A text goes into the first row with room for it, or is left out.

    If `masks` gives each text's masks, their total is limited too, since a graph scores the whole vocabulary for each.
    """
    rows: list[list[int]] = [[] for _ in range(most_rows)]
    room, total = [length] * most_rows, 0
    for index, (size, count) in enumerate(zip_longest(lengths, masks, fillvalue=0)):
        row = next((row for row in range(most_rows) if size <= room[row]), None)
        if row is not None and (not total or total + count <= MAX_MASKS):
            rows[row].append(index)
            room[row], total = room[row] - size, total + count
    return [row for row in rows if row]


def select(log_probabilities: Floats, batch: Batch) -> list[Scores]:
    """What the batch wants from a graph's [masks, vocabulary] output, which this overwrites."""
    scores = []
    for row, wanted in zip(log_probabilities, batch.wanted, strict=True):
        named = row[np.asarray(wanted.named, np.int64)]
        row[batch.excluded] = -np.inf
        count = min(wanted.top_k, len(row) - len(batch.excluded))
        best = np.argpartition(row, -count)[-count:] if count else np.empty(0, np.int64)
        best = best[np.lexsort((best, -row[best]))]
        scores.append(Scores(best, row[best], named))
    return scores
