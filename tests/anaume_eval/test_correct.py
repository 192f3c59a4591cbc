"""The judge of `correct`, on answers whose figures can be counted by eye."""

from anaume.api.correct import CorrectAnswer, Correction, CorrectRequest
from anaume_eval.examples import Example
from anaume_eval.judges import JUDGES


def tally(text, truth, *edits):
    corrections = [Correction(start=s, end=e, original=text[s:e], replacement=r, gain=g) for s, e, r, g in edits]
    corrected = text
    for start, end, replacement, _ in reversed(edits):
        corrected = corrected[:start] + replacement + corrected[end:]
    example = Example("line 1", {}, CorrectRequest(task="correct", text=text), truth)
    return JUDGES["correct"]().tally(example, CorrectAnswer(text=corrected, corrections=corrections, model="m:1"))


def values(figures):
    return {name: figure.value for name, figure in figures.items()}


def test_swaps_insertions_and_deletions_are_judged_one_by_one():
    found = JUDGES["correct"]().findings(
        [
            tally("コ一ヒ\nを 飲むむ", "コーヒーを飲む", (1, 2, "ー", 30), (3, 3, "ー", 8), (8, 9, "", 12)),
            tally("太が走る", "犬が走る", (0, 1, "大", 5.5)),  # It changes an error, and does not mend it.
            tally("雨が\n降る", "雨が降る", (4, 5, "ろ", 7)),
            tally("空 は 青い", "空は青い"),
        ]
    )
    assert values(found.figures) == {
        "error_rate_before": 4 / 19,
        "error_rate": 2 / 19,
        "errors_removed": 2 / 4,
        "right_edits": 3,
        "wrong_edits": 2,
        "edit_precision": 3 / 5,
        "texts_mended": 1 / 2,
        "clean_texts_changed": 1 / 2,
    }
    assert list(found.thresholds) == [6, 8, 10, 15, 20]
    assert values(found.thresholds[8]) == {
        "error_rate": 2 / 19,
        "errors_removed": 2 / 4,
        "right_edits": 2,
        "wrong_edits": 0,
        "edit_precision": 1,
        "texts_mended": 0,
        "clean_texts_changed": 0,
    }


def test_a_share_of_nothing_has_no_value():
    figures = values(JUDGES["correct"]().findings([tally("空は青い", "空は青い")]).figures)
    assert (figures["error_rate"], figures["errors_removed"], figures["edit_precision"]) == (0, None, None)
