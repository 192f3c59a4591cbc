"""The figures of an evaluation, and how far the difference between two models' figures can be trusted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Unit = Literal["share", "number", "count"]
Verdict = Literal["better", "worse", "unclear"]

_RESAMPLES = 2000
# Five records all favour the same model by chance once in 16 times. Resampling so few cannot show that.
_FEWEST_DIFFERING = 6
# Rounding a model, as int16 does, moves every score a little. A change below this part of the figure is no change.
_NEGLIGIBLE = 1e-3
# A float holds no higher power of e.
_GREATEST_POWER = 709


@dataclass(frozen=True, eq=False)
class Figure:
    title: str
    value: float | None
    """None if no record bears on it."""
    unit: Unit = "number"


class Ratio(Figure):
    """A sum over the records, divided by another. It keeps each record's terms, so that it can be resampled."""

    def __init__(
        self,
        title: str,
        terms: Iterable[tuple[float, float]],
        better: Literal["higher", "lower"] | None,
        unit: Unit = "share",
        is_exponent: bool = False,
    ) -> None:
        self.terms, self.better, self._is_exponent = np.array(list(terms), np.float64), better, is_exponent
        value = self.of(np.ones(len(self.terms)))
        super().__init__(title, None if math.isnan(value) else value, unit)

    def of(self, counts: Floats) -> float:
        """The figure, with each record counted so many times."""
        part, whole = (counts @ self.terms).tolist()
        ratio: float = part / whole if whole else math.nan
        return math.exp(min(ratio, _GREATEST_POWER)) if self._is_exponent else ratio


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float
    verdict: Verdict | None
    """None if neither direction is the better one."""


def compare(baseline: Ratio, other: Ratio) -> Difference | None:
    """A paired bootstrap: both figures are taken from the same random draws of whole records, with a fixed seed."""
    if baseline.value is None or other.value is None:
        return None
    count, random = len(baseline.terms), np.random.default_rng(0)
    draws = (np.bincount(random.integers(count, size=count), minlength=count).astype(float) for _ in range(_RESAMPLES))
    differing, least = (baseline.terms != other.terms).any(axis=1).sum(), _NEGLIGIBLE * abs(baseline.value)
    tail = _tail(max(differing, _FEWEST_DIFFERING))
    low, high = np.nanquantile([other.of(draw) - baseline.of(draw) for draw in draws], [tail, 1 - tail]).tolist()
    verdict: Verdict | None = "unclear" if baseline.better else None
    if verdict and differing >= _FEWEST_DIFFERING and (low > least or high < -least):
        verdict = "better" if (low > 0) == (baseline.better == "higher") else "worse"
    return Difference(other.value - baseline.value, low, high, verdict)


def can_show_loss(baseline: Ratio) -> bool:
    """Whether there are enough records for a model that gets everything wrong to be called worse."""
    if baseline.better != "higher":
        return len(baseline.terms) >= _FEWEST_DIFFERING
    found = compare(baseline, Ratio("", baseline.terms * [0, 1], "higher"))
    return found is not None and found.verdict == "worse"


def _tail(records: int) -> float:
    """The part of the draws to cut from each end, for a 95% interval.

    With few records, cutting 2.5% gives too narrow an interval. This widens it as Student's t does: the argument is
    within 1% of t * √(n / (n - 1)).
    """
    return NormalDist().cdf(-1.96 * records / (records - 1.8))
