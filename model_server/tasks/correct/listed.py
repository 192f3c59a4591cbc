"""Searches a text for the edits that a request's own `confusions` list, by comparing both spellings of each."""

import functools
from bisect import bisect_left, bisect_right, insort
from collections.abc import Generator, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.correct.comparison import CONTEXT, NEIGHBOURS, Comparison, compare, gains_above
from model_server.tasks.correct.confusions import LONGEST_EDIT, Groups, possible_edits
from model_server.tasks.correct.edits import Edit, Protection, edited

# A stretch of text is tokenized with this many tokens on each side of an edit. The last few are there only so that
# the others split as they do in the whole text.
_MARGIN = CONTEXT + NEIGHBOURS + 5
# One token can stand for a very long unknown word, so a stretch has a limit in characters too.
_MARGIN_CHARS = 256
# Edits this many tokens apart or fewer may be two cures for one error, or two errors that hide each other.
_REACH = 3
_EDITS_AT_ONCE, _SAMPLED_EDITS = 64, 16
# Work of this size gets the thread for large requests.
_CHARS_FOR_MANY_EDITS = 10_000


class _Trial(NamedTuple):
    edit: Edit
    given: tuple[Edit, ...] = ()
    """Edits that count as made."""


class ListedSearch:
    def __init__(self, model: Model, text: str, groups: Groups, protection: Protection, threshold: float) -> None:
        self._model, self._text, self._threshold = model, text, threshold
        pieces = model.tokenizer.split(text)
        self._starts, self._ends = [piece.start for piece in pieces], [piece.end for piece in pieces]
        # A replacement that the tokenizer drops would win by having nothing to score.
        is_read = functools.cache(lambda replacement: not replacement or bool(model.tokenizer.split(replacement)))
        self._edits = list(filter(protection.allows, possible_edits(text, groups, is_read)))
        self._made: list[Edit] = []
        self.tokens = self._estimate_tokens()
        self.step_chars = 2 * min(len(self._edits), _EDITS_AT_ONCE) * min(len(text), 4 * _MARGIN)
        longest = {edit.start: len(edit.replacement) for edit in sorted(self._edits, key=lambda e: len(e.replacement))}
        self.most_corrections, self.most_added = len(longest), sum(longest.values())

    @staticmethod
    def chars_to_tokenize(text: int, groups: Sequence[Any]) -> int:
        """For a text of this length, and groups that are not yet validated."""
        strings = [each for group in groups if isinstance(group, list) for each in group if isinstance(each, str)]
        # Listing the edits is work too, and any character may match any string.
        sampled = 2 * _SAMPLED_EDITS * min(text, 4 * _MARGIN)
        return sampled + sum(map(len, strings)) + min(text * len(strings), _CHARS_FOR_MANY_EDITS)

    def run(self) -> Generator[list[Pass], Results, dict[Edit, float]]:
        """Each round makes the best edit in each neighbourhood, and the next judges the edits near those again."""
        gains: dict[Edit, float] = {}
        waiting = self._edits
        while waiting:
            passed = yield from self._judge([_Trial(edit) for edit in waiting])
            edits = [trial.edit for trial in passed]
            # In a pair, a real error must not carry a doubtful one with it. So each part must pass by itself too.
            passed |= yield from self._judge([part for edit in edits if edit.parts for part in _each_part(edit)])
            winners = {edit: passed[_Trial(edit)] for edit in edits if passed.keys() >= {*_each_part(edit)}}
            made = self._make_best(winners)
            gains |= {part.edit: passed[part] for edit in made for part in _each_part(edit)}
            near = {each for edit in made for each in _overlapping(self._edits, *self._around(edit, _REACH))}
            waiting = sorted(edit for edit in near | winners.keys() if not _overlapping(self._made, *edit[:2]))
        return gains

    def _judge(self, trials: Sequence[_Trial]) -> Generator[list[Pass], Results, dict[_Trial, float]]:
        """The gains that are above the threshold."""
        passed: dict[_Trial, float] = {}
        for first in range(0, len(trials), _EDITS_AT_ONCE):
            some = [(trial, each) for trial in trials[first : first + _EDITS_AT_ONCE] if (each := self._compare(trial))]
            if not some:
                yield []  # Lets the engine stop, if the caller has left.
            gains = yield from gains_above(self._threshold, [each for _, each in some])
            passed |= {some[index][0]: gain for index, gain in gains.items()}
        return passed

    def _compare(self, trial: _Trial) -> Comparison | None:
        start, end = self._around(trial.edit, _MARGIN)
        made = [*_overlapping(self._made, start, end), *trial.given]
        start, end = min([start, *(each.start for each in made)]), max([end, *(each.end for each in made)])
        old, new = edited(self._text, made, start, end), edited(self._text, [*made, trial.edit], start, end)
        return compare(self._model, old, new)

    def _make_best(self, winners: Mapping[Edit, float]) -> list[Edit]:
        made: list[Edit] = []
        for edit in sorted(winners, key=lambda each: -winners[each]):
            if not _overlapping(made, *self._around(edit, _REACH)):
                insort(made, edit)
                for part in edit.parts or [edit]:
                    insort(self._made, part)
        return made

    def _touched(self, edit: Edit) -> range:
        """The tokens of the text as sent that have any of its characters."""
        return range(bisect_right(self._ends, edit.start), bisect_left(self._starts, edit.end))

    def _around(self, edit: Edit, tokens: int) -> tuple[int, int]:
        touched = self._touched(edit)
        first, last = touched.start - tokens, touched.stop + tokens
        start = self._ends[first - 1] if first > 0 else 0  # With its space, which belongs to the first token.
        end = self._ends[last - 1] if last < len(self._ends) else len(self._text)
        start, end = max(start, edit.start - _MARGIN_CHARS), min(end, edit.end + _MARGIN_CHARS)
        return min(edit.start, start), max(edit.end, end)

    def _estimate_tokens(self) -> int:
        """The exact number depends on the scores. This counts the passes of a few edits, spread over the text."""
        sample, tokens = self._edits[:: 1 + len(self._edits) // _SAMPLED_EDITS], 0.0
        for each in filter(None, (self._compare(_Trial(edit)) for edit in sample)):
            # Edits share the passes of their neighbours. Most are soon given up, unless the old spelling is unknown.
            passes = max(1, len(each.old) - 2 * NEIGHBOURS) + len(each.new) * (1 if each.head_start > 0 else 1 / 3)
            tokens += passes * max((len(one.ids) for one in (*each.old, *each.new)), default=0)
        return int(tokens * len(self._edits) / max(1, len(sample)))


def _each_part(edit: Edit) -> list[_Trial]:
    """Each part of a pair, given the other."""
    return [_Trial(part, (other,)) for part, other in permutations(edit.parts, 2)] or [_Trial(edit)]


def _overlapping(edits: Sequence[Edit], start: int, end: int) -> list[Edit]:
    """Those of the sorted `edits` that have any of these characters."""
    first, last = (bisect_left(edits, each, key=lambda edit: edit.start) for each in (start - LONGEST_EDIT, end))
    return [edit for edit in edits[first:last] if edit.end > start]
