"""From a row of log-probabilities to the best tokens."""

from typing import NamedTuple

import numpy as np

from model_server.backends.base import Floats, Ints


class Ranking(NamedTuple):
    """One mask's tokens: the best in order, or those that were asked for."""

    ids: list[int]
    log_probabilities: list[float]


def rank(log_probabilities: Floats, top_k: int, never_offered: Ints) -> Ranking:
    """Overwrites `log_probabilities`. Scores stay shares of the whole vocabulary."""
    log_probabilities[never_offered] = -np.inf
    count = min(top_k, len(log_probabilities) - len(never_offered))
    best = np.argpartition(log_probabilities, -count)[-count:]
    return read(log_probabilities, best[np.lexsort((best, -log_probabilities[best]))].tolist())


def read(log_probabilities: Floats, ids: list[int]) -> Ranking:
    if not np.isfinite(log_probabilities[ids]).all():
        raise FloatingPointError("The backend gave scores that are not finite.")
    return Ranking(ids, log_probabilities[ids].tolist())
