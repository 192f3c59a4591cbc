"""The comparison's error rates, on records drawn at random."""

import numpy as np
import pytest

from anaume_eval.figures import Ratio, compare


def accuracy(right):
    return Ratio("", [(each, 1) for each in right], "higher")


def cost(values, lengths):
    return Ratio("", zip(values, lengths, strict=True), "lower", "number")


@pytest.mark.parametrize(("records", "trials", "allowed"), [(1, 5, 0), (3, 20, 0), (7, 200, 16)])
def test_equally_good_models_are_seldom_told_apart(records, trials, allowed):
    """One trial in 20 is expected. A plain bootstrap errs over twice as often on so few records."""
    random = np.random.default_rng(0)
    verdicts = [
        compare(*(cost(random.gamma(2, size=records), np.ones(records)) for _ in "ab")).verdict for _ in range(trials)
    ]
    assert trials - verdicts.count("unclear") <= allowed


def test_pairing_finds_a_small_loss_among_records_that_vary_much():
    random = np.random.default_rng(0)
    lengths = random.integers(5, 100, 200)
    before = lengths * random.gamma(2, size=200)
    after = before * random.normal(1.01, 0.02, 200)
    found = compare(cost(before, lengths), cost(after, lengths))
    assert found.verdict == "worse"
    assert 0 < found.low < found.difference < found.high
    assert found == compare(cost(before, lengths), cost(after, lengths))
    assert compare(cost(after, lengths), cost(before, lengths)).verdict == "better"


def test_the_interval_is_the_textbook_one():
    before, after = np.repeat([1, 0, 1, 0], [700, 200, 60, 40]), np.repeat([1, 0, 0, 1], [700, 200, 60, 40])
    found, margin = compare(accuracy(before), accuracy(after)), 1.96 * np.std(after - before) / 1000**0.5
    assert (found.low, found.high) == pytest.approx((-0.02 - margin, -0.02 + margin), abs=0.002)


def test_five_lost_records_are_not_enough_and_seven_are():
    def verdict(lost):
        return compare(accuracy([1] * 100), accuracy([0] * lost + [1] * (100 - lost))).verdict

    assert (verdict(5), verdict(7)) == ("unclear", "worse")


def test_rounding_that_moves_every_score_the_same_way_is_not_worse():
    values, lengths = np.arange(1, 101), np.ones(100)
    assert compare(cost(values, lengths), cost(values * 1.0002, lengths)).verdict == "unclear"
