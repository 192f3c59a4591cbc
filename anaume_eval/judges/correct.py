"""Judges `correct` by the wrong characters that it leaves, and by the harm that it does."""

from collections.abc import Sequence
from typing import NamedTuple

from anaume.api.correct import CorrectAnswer
from anaume.pieces import corrected
from anaume_eval.distance import count_errors, plain
from anaume_eval.examples import Example
from anaume_eval.figures import Figure, Ratio
from anaume_eval.judges.base import Findings, Judge

# A higher threshold only removes corrections, so the figures for these need no second run.
_THRESHOLDS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20)


class Edited(NamedTuple):
    """A text with some of its corrections made."""

    characters: int
    errors_before: int
    errors: int
    edits: int
    right_edits: int
    """Those that would each lower the number of errors if made alone."""


class Corrected(NamedTuple):
    output: str
    edited: Edited
    by_threshold: dict[float, Edited]
    threshold: float


class CorrectJudge(Judge[Corrected]):
    main = "error_rate"

    def tally(self, example: Example, answer: CorrectAnswer) -> Corrected:
        text, truth, threshold = example.request.text, plain(example.answer), example.request.threshold
        before = count_errors(text, truth)
        right = [each for each in answer.corrections if count_errors(corrected(text, [each]), truth) < before]

        def above(gain: float) -> Edited:
            kept = [each for each in answer.corrections if each.gain > gain]
            errors = count_errors(corrected(text, kept), truth) if kept else before
            return Edited(len(truth), before, errors, len(kept), sum(each.gain > gain for each in right))

        edited = Edited(len(truth), before, count_errors(answer.text, truth), len(answer.corrections), len(right))
        return Corrected(
            answer.text, edited, {each: above(each) for each in _THRESHOLDS if each > threshold}, threshold
        )

    def findings(self, tallies: Sequence[Corrected]) -> Findings:
        higher = [each for each in _THRESHOLDS if each > min(tally.threshold for tally in tallies)]
        before = Ratio("", ((each.edited.errors_before, each.edited.characters) for each in tallies), "lower").value
        return Findings(
            {"error_rate_before": Figure("Wrong characters before", before, "share")}
            | _figures([each.edited for each in tallies]),
            {at: _figures([each.by_threshold.get(at, each.edited) for each in tallies]) for at in higher},
        )


def _figures(texts: Sequence[Edited]) -> dict[str, Figure]:
    right, edits = sum(each.right_edits for each in texts), sum(each.edits for each in texts)
    removed = [(each.errors_before - each.errors, each.errors_before) for each in texts]
    mended = [(each.errors_before > 0 == each.errors, each.errors_before > 0) for each in texts]
    spoiled = [(each.errors_before == 0 < each.edits, each.errors_before == 0) for each in texts]
    return {
        "error_rate": Ratio("Wrong characters", ((each.errors, each.characters) for each in texts), "lower"),
        "errors_removed": Ratio("Errors removed", removed, "higher"),
        "right_edits": Figure("Right edits", right, "count"),
        "wrong_edits": Figure("Wrong edits", edits - right, "count"),
        "edit_precision": Ratio("Edits that are right", ((each.right_edits, each.edits) for each in texts), "higher"),
        "texts_mended": Ratio("Wrong texts mended", mended, "higher"),
        "clean_texts_changed": Ratio("Clean texts changed", spoiled, "lower"),
    }
