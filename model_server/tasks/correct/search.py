"""Searches one sentence for scanning errors, within a budget of tokens.

It looks at every token, proposes edits, and then spends what is left on the edits that are likeliest to be right.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from anaume.limits import CORRECT_TOKENS_PER_CHAR, MAX_MASKS
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.correct.clues import Clues
from model_server.tasks.correct.edits import Edit
from model_server.tasks.correct.look import look_at
from model_server.tasks.correct.proposals import Proposals, is_japanese
from model_server.tasks.correct.rules import Rules
from model_server.tasks.correct.trial import READINGS, Slot, Trial
from model_server.tasks.correct.weights import Network
from model_server.tasks.scoring import ScoredText

# By default, an edit is made at odds of two to one. Most that pass are far above that.
SAFE_LOG_ODDS = 0.7
# The first reading hides every fifth token in each pass, unless that would take over half of the budget.
_LOOK_PASSES = 5
# Passes that wait for the same earlier results. Fewer waste less, and more keep the backend busier.
_PASSES_AT_ONCE = 2
# This many of the sentence's own tokens stay between two slots of a pass.
_SLOT_GAP = 1
_MOST_TRIALS = 48


class Effort(NamedTuple):
    tokens_per_char: float = CORRECT_TOKENS_PER_CHAR
    worth_a_pass: float = -4.5
    """A trial with these log-odds or better gets a pass."""
    worth_a_slot: float = -6
    """One with these gets a free slot in another's pass."""


class Search:
    def __init__(self, model: Model, text: str, rules: Rules | None, effort: Effort = Effort()) -> None:  # noqa: B008
        self._model, self.text, self._rules, self._effort = model, text, rules, effort
        self.scored = ScoredText(model, text, "original", None)
        self._is_japanese = is_japanese(text)
        count = len(self.scored.pieces) if rules or self._is_japanese else 0
        size = count + len(model.tokenizer.spec.enclose([]))
        self._look_passes = min(count, _LOOK_PASSES, max(2, int(effort.tokens_per_char * len(text) / size / 2)))
        self._least = self._look_passes * size
        self._most = max(int(effort.tokens_per_char * len(text)), self._least + READINGS * size) if count else 0
        self.trials: list[Trial] = []

    @property
    def tokens(self) -> int:
        """An estimate of what it will read, which is over half of the most."""
        return (self._least + 2 * self._most) // 3

    def run(self, networks: Sequence[Network], allows: Callable[[Edit], bool]) -> Generator[list[Pass], Results, None]:
        self._ruled = self._rules.matches(self.text) if self._rules else {}
        if not self._look_passes or not (self._ruled or self._is_japanese):
            return
        self._look = yield from look_at(self.scored, self._look_passes)
        proposals = Proposals(self._model.tokenizer, self.text, self._look)
        misread = self._rules.often_misread if self._rules else ""
        edits = sorted(filter(allows, self._ruled.keys() | (proposals.edits(misread) if self._is_japanese else set())))
        self.trials = list(map(Clues(proposals).trial, edits))
        _weigh(self.trials, networks)
        if not networks:
            return
        self._left, self._open = self._most - self._least, sorted(self.trials, key=self.log_odds)[-_MOST_TRIALS:]
        while passes := self._next_passes():
            results = yield list(passes)
            for each, trials in passes.items():
                for trial, offset in trials.items():
                    at = {place: results[each][each.masks.index(offset + place)] for place in trial.hidden()}
                    scores = {
                        place: float(at[place].named[each.named.index(token)])
                        for place, token in trial.hidden().items()
                    }
                    trial.record(scores, next((float(one.best[0]) for one in at.values()), 0), self._look)
            _weigh([trial for trials in passes.values() for trial in trials], networks)

    def log_odds(self, trial: Trial) -> float:
        return self._rules.log_odds(self.profile_evidence(trial)) if self._rules else trial.log_odds

    def profile_evidence(self, trial: Trial) -> list[float]:
        assert self._rules
        edit = (trial.edit.parts or [trial.edit])[0]
        read, rules = self.text[edit.start : edit.end], self._ruled.get(edit, ())
        return self._rules.evidence(read, edit.replacement, rules, trial)

    def verdicts(self) -> dict[Edit, float]:
        """The best edit in each place, with its log-odds. Edits that are close together may be cures for one error."""
        read = [(self.log_odds(trial), trial) for trial in self.trials if trial.readings == READINGS]
        best: dict[Edit, float] = {}
        taken: dict[Edit, range] = {}
        for log_odds, trial in sorted(read, key=lambda each: -_worth(each[0], each[1].edit)):
            for part in trial.edit.parts or [trial.edit]:
                if not any(self._are_rivals(part, trial.changed or range(0), *other) for other in taken.items()):
                    best[part], taken[part] = log_odds, trial.changed or range(0)
        return best

    def _are_rivals(self, one: Edit, its_tokens: range, other: Edit, other_tokens: range) -> bool:
        if one.start <= other.end and other.start <= one.end:
            return True
        is_repeat = (self.text[one.start : one.end], one.replacement) == (
            self.text[other.start : other.end],
            other.replacement,
        )
        return bool({*its_tokens} & {*other_tokens}) and not (is_repeat and one.replacement)

    def _next_passes(self) -> dict[Pass, dict[Trial, int]]:
        """Each with its trials, and where their slots begin in it."""
        odds = {trial: self.log_odds(trial) for trial in self._open if trial.readings < READINGS}
        waiting = [each for each in sorted(odds, key=lambda one: -odds[one]) if odds[each] > self._effort.worth_a_slot]
        self._open = waiting = [each for each in waiting if self._is_spelled(each)]
        passes: dict[Pass, dict[Trial, int]] = {}
        while waiting and len(passes) < _PASSES_AT_ONCE and odds[waiting[0]] > self._effort.worth_a_pass:
            each, trials = self._pack(waiting)
            # A trial counts only once it has had both readings, so the last pass is kept for second ones.
            if (2 if not waiting[0].readings else 1) * len(each.ids) > self._left or not trials:
                waiting = waiting[1:]
                continue
            passes[each], self._left = trials, self._left - len(each.ids)
            waiting = [trial for trial in waiting if trial not in trials]
        return passes

    def _is_spelled(self, trial: Trial) -> bool:
        return trial.changed is not None or trial.spell(self._model.tokenizer, self.text, self._look)

    def _pack(self, waiting: Sequence[Trial]) -> tuple[Pass, dict[Trial, int]]:
        spec, own = self._model.tokenizer.spec, [piece.id for piece in self.scored.pieces]
        slots: dict[Slot, list[Trial]] = {}
        room, masks_left = self._model.manifest.max_tokens - len(spec.enclose(own)), MAX_MASKS
        for trial in waiting:
            slot = trial.slot(spec.mask_id)
            growth = len(slot.ids) - (slot.end - slot.start)
            if slot in slots:
                slots[slot].append(trial)
            elif growth <= room and len(slot.ids) <= masks_left and all(_are_apart(slot, each) for each in slots):
                slots[slot], room, masks_left = [trial], room - growth, masks_left - len(slot.ids)
        ids: list[int] = []
        offsets, done = dict[Trial, int](), 0
        for slot in sorted(slots):
            ids += own[done : slot.start]
            offsets |= dict.fromkeys(slots[slot], 1 + len(ids))
            ids += slot.ids
            done = slot.end
        masks = sorted({offset + place for trial, offset in offsets.items() for place in trial.hidden()})
        named = sorted({token for trial in offsets for token in trial.hidden().values()})
        return Pass(np.array(spec.enclose(ids + own[done:]), np.int64), masks, 1, named), offsets


def _weigh(trials: Sequence[Trial], networks: Sequence[Network]) -> None:
    for readings, network in enumerate(networks):
        if some := [trial for trial in trials if trial.readings == readings]:
            for trial, log_odds in zip(some, network.log_odds([each.evidence[-1] for each in some]), strict=True):
                trial.log_odds += log_odds


def _worth(log_odds: float, edit: Edit) -> float:
    """A part of a cure is likelier to help than all of it, so among safe edits, length counts too."""
    size = 1 if edit.parts else max(edit.end - edit.start, len(edit.replacement))
    return log_odds if log_odds <= SAFE_LOG_ODDS else SAFE_LOG_ODDS + size * math.tanh(log_odds / 2)


def _are_apart(one: Slot, other: Slot) -> bool:
    return one.end + _SLOT_GAP <= other.start or other.end + _SLOT_GAP <= one.start


def together(runs: Sequence[Generator[list[Pass], Results, None]]) -> Generator[list[Pass], Results, None]:
    """Runs several searches in step, so that their passes share batches."""
    waiting = {run: passes for run in runs if (passes := next(run, None))}
    while waiting:
        results = yield [each for passes in waiting.values() for each in passes]
        for run in list(waiting):
            try:
                waiting[run] = run.send(results)
            except StopIteration:
                del waiting[run]
