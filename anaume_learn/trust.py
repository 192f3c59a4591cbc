"""Fits how far to trust the model and the rules, by logistic regression on the edits that `correct` considered."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anaume.api.profile import Trust
from anaume_learn.pairs import Pair
from model_server.tasks.correct.search import SAFE_LOG_ODDS, Search
from model_server.tasks.correct.trial import READINGS

# How strongly the weights are drawn to their defaults. With few pairs they then stay near those.
_RIDGE, _STEPS = 4.0, 30
# Edits with lower log-odds are too many to keep, and say nothing of those that could be made.
_HOPELESS = -9
# The share of the right sentences that a profile may change.
_CLEAN_CHANGED = 0.01
# A sample must stay this many standard deviations under that share, which shows it with 95% confidence.
_DEVIATIONS = 1.645
# The share of edits that must be right, if a profile is to make them at lower odds than usual.
_PRECISION = 0.9


class Case(NamedTuple):
    """The edits that were considered in one sentence."""

    evidence: NDArray[np.float32]
    is_right: list[bool]
    was_read: list[bool]
    is_clean: bool

    @classmethod
    def of(cls, pair: Pair, search: Search) -> "Case":
        trials = [each for each in search.trials if each.readings or search.log_odds(each) > _HOPELESS]
        evidence = np.array([search.profile_evidence(each) for each in trials], np.float32)
        return cls(
            evidence.reshape(-1, len(Trust.model_fields)),
            [pair.is_helped_by(each.edit) for each in trials],
            [each.readings == READINGS for each in trials],
            not pair.errors,
        )


def fit_trust(cases: Sequence[Case]) -> Trust:
    evidence = np.concatenate([each.evidence for each in cases]).astype(np.float64)
    is_right = np.array([flag for each in cases for flag in each.is_right])
    weights = defaults = np.array(list(Trust().model_dump().values()), np.float64)
    for _ in range(_STEPS):  # Newton's method, with steps cut short so that it cannot overshoot.
        chances = 0.5 + 0.5 * np.tanh(evidence @ weights / 2)
        slope = evidence.T @ (chances - is_right) + _RIDGE * (weights - defaults)
        curve = (evidence.T * chances * (1 - chances)) @ evidence + _RIDGE * np.eye(len(weights))
        step = np.linalg.solve(curve, slope)
        weights = weights - step / max(1, 2 * np.abs(step).max())
    weights[0] += SAFE_LOG_ODDS - _bar(cases, weights)
    return Trust(**dict(zip(Trust.model_fields, weights.round(4).tolist(), strict=True)))


def _bar(cases: Sequence[Case], weights: NDArray[np.float64]) -> float:
    """The log-odds above which edits are made: as low as is safe for this scanner, but no lower than even odds."""
    read = [each.evidence[each.was_read] @ weights for each in cases]
    temptations = [odds.max(initial=-99) for odds, each in zip(read, cases, strict=True) if each.is_clean]
    expected = _CLEAN_CHANGED * len(temptations)
    allowed = max(0, int(expected - _DEVIATIONS * math.sqrt(expected)))
    tempted = float(sorted(temptations or [-99], reverse=True)[allowed])
    log_odds = np.concatenate(read)
    is_right = np.concatenate([np.compress(each.was_read, each.is_right) for each in cases])
    for bar in np.arange(0, SAFE_LOG_ODDS, 0.1):
        if is_right[log_odds > bar].sum() > _PRECISION * (log_odds > bar).sum():
            return max(float(bar), tempted)
    return max(SAFE_LOG_ODDS, tempted)
