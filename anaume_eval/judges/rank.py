"""Judges `rank` by the text that comes first, and finds the best weight from the same scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anaume.api.rank import RankAnswer
from anaume_eval.distance import count_errors, plain
from anaume_eval.examples import Example
from anaume_eval.figures import Figure, Floats, Ratio
from anaume_eval.judges.base import Findings, Judge

# The priors can be on any scale.
_WEIGHTS = np.array([0, *(float(f"{each:.2g}") for each in np.geomspace(1e-3, 1e3, 121))])
_FOLDS = 5


class Ranked(NamedTuple):
    output: str
    characters: int
    errors: int
    """In the text that comes first."""
    fewest_errors: int
    errors_by_weight: Floats
    has_priors: bool


class RankJudge(Judge[Ranked]):
    main = "error_rate"

    def changes(self, example: Example) -> dict[str, Any]:
        """Each total is then the model's own score, which any weight can be tried on."""
        return {"priors": None, "weight": 1}

    def tally(self, example: Example, answer: RankAnswer) -> Ranked:
        request, truth = example.request, plain(example.answer)
        scores = np.array([each.total for each in sorted(answer.ranking, key=lambda each: each.index)])
        priors = np.array(request.priors or np.zeros(len(scores)))
        errors = np.array([count_errors(text, truth) for text in request.texts], np.float64)
        weights = np.append(_WEIGHTS, request.weight)[:, None]
        totals = priors + weights * scores
        # Of texts that the model cannot tell apart, the worst counts. Otherwise a model that reads none of the
        # characters would be perfect on a file whose answers come first. Without the model, the earliest counts.
        tied = totals == totals.max(axis=1, keepdims=True)
        *firsts, first = np.argmax(tied * (1 + errors * (weights != 0)), axis=1)
        return Ranked(
            request.texts[first], len(truth), errors[first], errors.min(), errors[firsts], bool(request.priors)
        )

    def findings(self, tallies: Sequence[Ranked]) -> Findings:
        def figures(suffix: str, case: str, errors: Sequence[float] | Floats) -> dict[str, Figure]:
            terms = [(count, each.characters) for count, each in zip(errors, tallies, strict=True)]
            return {
                f"top_1{suffix}": Ratio(f"Answer is first{case}", ((not count, 1) for count in errors), "higher"),
                f"error_rate{suffix}": Ratio(f"Wrong characters{case}", terms, "lower"),
            }

        def of_the_data(suffix: str, case: str, errors: Sequence[float] | Floats) -> dict[str, Figure]:
            return {name: Figure(f.title, f.value, f.unit) for name, f in figures(suffix, case, errors).items()}

        by_weight, has_priors = np.array([t.errors_by_weight for t in tallies]), any(t.has_priors for t in tallies)
        found = figures("", "", [each.errors for each in tallies])
        found |= of_the_data("_priors", ", priors alone" if has_priors else ", unranked", by_weight[:, 0])
        found |= of_the_data("_best_possible", ", at best", [each.fewest_errors for each in tallies])
        if has_priors and len(tallies) > 1:
            found["best_weight"] = Figure("Best weight", float(_WEIGHTS[_best(by_weight)]))
            found |= figures("_tuned", ", tuned weight", _held_out(by_weight))
        return Findings(found)


def _best(errors_by_weight: Floats) -> int:
    """Of equally good weights it takes the middle one, which is the furthest from a worse one."""
    totals = errors_by_weight.sum(axis=0)
    tied = np.flatnonzero(totals == totals.min())
    return int(tied[len(tied) // 2])


def _held_out(errors_by_weight: Floats) -> Floats:
    """Each record's errors at a weight that was chosen without it. Its own best weight would flatter the model."""
    errors = np.zeros(len(errors_by_weight))
    # Neighbours in a file are often alike, such as one speaker's sentences, so they are held out together.
    for fold in np.array_split(np.arange(len(errors)), _FOLDS):
        errors[fold] = errors_by_weight[fold, _best(np.delete(errors_by_weight, fold, axis=0))]
    return errors
