"""Searches one sentence for scanning errors, within a budget of tokens.

It looks at every token, proposes edits, and then spends what is left on the edits that are likeliest to be right.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from anaume.limits import CORRECT_TOKENS_PER_CHAR
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.correct.clues import Clues
from model_server.tasks.correct.edits import Edit
from model_server.tasks.correct.look import look_at
from model_server.tasks.correct.proposals import Proposals, is_japanese
from model_server.tasks.correct.rules import Rules
from model_server.tasks.correct.slots import SharedPass
from model_server.tasks.correct.trial import READINGS, Trial
from model_server.tasks.correct.weights import Network
from model_server.tasks.scoring import ScoredText

# By default, an edit is made at odds of two to one. Most that pass are far above that.
SAFE_LOG_ODDS = 0.7
# The first reading hides every fifth token in each pass, unless that would take over half of the budget.
_LOOK_PASSES = 5
# Passes that wait for the same earlier results. Fewer waste less, and more keep the backend busier.
_PASSES_AT_ONCE = 2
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
            results = yield [each.pass_ for each in passes]
            for each in passes:
                each.record(results[each.pass_])
            _weigh([trial for each in passes for trial in each.trials], networks)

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
        is_repeat = len({(self.text[each.start : each.end], each.replacement) for each in (one, other)}) == 1
        return bool({*its_tokens} & {*other_tokens}) and not (is_repeat and one.replacement)

    def _next_passes(self) -> list[SharedPass]:
        odds = {trial: self.log_odds(trial) for trial in self._open if trial.readings < READINGS}
        waiting = [each for each in sorted(odds, key=lambda one: -odds[one]) if odds[each] > self._effort.worth_a_slot]
        self._open = waiting = [each for each in waiting if self._is_spelled(each)]
        passes: list[SharedPass] = []
        while waiting and len(passes) < _PASSES_AT_ONCE and odds[waiting[0]] > self._effort.worth_a_pass:
            shared = SharedPass(self._model, self._look, waiting)
            # A trial counts only once it has had all its readings, so the last tokens go to those that have begun.
            if (READINGS - waiting[0].readings) * len(shared.pass_.ids) > self._left or not shared.trials:
                waiting = waiting[1:]
                continue
            passes.append(shared)
            self._left -= len(shared.pass_.ids)
            waiting = [trial for trial in waiting if trial not in shared.trials]
        return passes

    def _is_spelled(self, trial: Trial) -> bool:
        return trial.changed is not None or trial.spell(self._model.tokenizer, self.text, self._look)


def _weigh(trials: Sequence[Trial], networks: Sequence[Network]) -> None:
    for readings, network in enumerate(networks):
        if some := [trial for trial in trials if trial.readings == readings]:
            for trial, log_odds in zip(some, network.log_odds([each.evidence[-1] for each in some]), strict=True):
                trial.log_odds += log_odds


def _worth(log_odds: float, edit: Edit) -> float:
    """A part of a cure is likelier to help than all of it, so among safe edits, length counts too."""
    size = 1 if edit.parts else max(edit.end - edit.start, len(edit.replacement))
    return log_odds if log_odds <= SAFE_LOG_ODDS else SAFE_LOG_ODDS + size * math.tanh(log_odds / 2)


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
