"""Applies a profile: where its rules match, and how they change the odds that an edit is right."""

import functools
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import mul
from typing import Generic, Protocol, TypeVar

from anaume.api.profile import END, START, Profile, Rule, parse_rules
from model_server.tasks.correct.edits import Edit
from model_server.tasks.correct.trial import READINGS, Trial

# A profile comes with the request, so the work that it can cause is bounded.
_RULES_PER_PATTERN, _EDITS_PER_SENTENCE, _EDITS_PER_CHAR = 16, 200, 20
# This many of the characters that a scanner fails on are tried in place of any suspect kanji.
_OFTEN_MISREAD = 200
# A character is taken to have the usual rate of errors until it has been seen about this often, as read or as printed.
_WRONG_DOUBT, _MISREAD_DOUBT = 30, 8


class InContext(Protocol):
    @property
    def left(self) -> str: ...
    @property
    def read(self) -> str: ...
    @property
    def true(self) -> str: ...
    @property
    def right(self) -> str: ...


R = TypeVar("R", bound=InContext)


class Matcher(Generic[R]):
    def __init__(self, rules: Iterable[R], most: float = math.inf) -> None:
        """Of the rules that match the very same characters, only the first `most` are kept."""
        self._by_pattern: dict[str, list[R]] = {}
        for rule in rules:
            if len(same := self._by_pattern.setdefault(rule.left + rule.read + rule.right, [])) < most:
                same.append(rule)
        self._longest = max(map(len, self._by_pattern), default=0)

    def matches(self, sentence: str) -> Iterator[tuple[Edit, R]]:
        marked = START + sentence + END
        for first in range(len(marked)):
            for last in range(first + 1, min(len(marked), first + self._longest) + 1):
                for rule in self._by_pattern.get(marked[first:last], ()):
                    start = first + len(rule.left) - 1
                    if start >= 0 and (end := start + len(rule.read)) <= len(sentence):
                        yield Edit(start, end, rule.true), rule


class Rules:
    def __init__(self, profile: Profile) -> None:
        rules = parse_rules(profile.rules)
        self._matcher, self._trust = Matcher(rules, _RULES_PER_PATTERN), list(profile.trust.model_dump().values())
        self._written = Counter({each[0]: int(each[1:]) for each in profile.written.split(" ") if each})
        self._wrong, self._misread = Counter[str](), Counter[str]()
        for rule in rules:
            if not rule.left + rule.right and len(rule.read) == 1 >= len(rule.true):
                self._wrong[rule.read] += rule.helped
                self._misread[rule.true] += rule.helped * bool(rule.true)
        self._rate = (self._wrong.total() + 1) / (self._written.total() + 100)
        often = sorted(self._misread, key=lambda each: -self._misread[each] / (self._written[each] + 2))
        self.often_misread = "".join(often[:_OFTEN_MISREAD])
        """What was printed where this scanner fails most. It may read these as anything."""

    def matches(self, sentence: str) -> dict[Edit, list[Rule]]:
        found: dict[Edit, list[Rule]] = {}
        for edit, rule in self._matcher.matches(sentence):
            found.setdefault(edit, []).append(rule)
        most = min(_EDITS_PER_SENTENCE, _EDITS_PER_CHAR * len(sentence))
        return dict(heapq.nlargest(most, found.items(), lambda each: max(map(_log_odds, each[1]))))

    def evidence(self, read: str, true: str, rules: Sequence[Rule], trial: Trial) -> list[float]:
        """In the order of `Trust`."""
        wrong = self._excess(self._wrong[read], self._written[read], _WRONG_DOUBT)
        misread = self._excess(self._misread[true], self._misread[true] + self._written[true], _MISREAD_DOUBT)
        is_long, ruled = max(len(read), len(true)) > 1, [0.0] * 7
        if rules:
            best, by_context = max(rules, key=_log_odds), sorted(rules, key=lambda rule: (_context(rule), rule.seen))
            ends = _log_odds(by_context[-1]), _log_odds(by_context[0])
            ruled = [1, _log_odds(best), math.log(best.helped + 1), _context(best), *ends, math.log(len(rules))]
        return [
            1,
            *(trial.log_odds * each for each in (True, bool(rules), is_long, trial.readings < READINGS)),
            *ruled,
            wrong,
            misread,
            # The built-in weights distrust an edit between unlike shapes, which the counts can overrule.
            trial.unlikeness * bool(rules),
            trial.unlikeness * max(0, misread),
            min(4, len(read)),
            min(4, len(true)),
            is_long,
        ]

    def log_odds(self, evidence: Sequence[float]) -> float:
        return float(sum(map(mul, self._trust, evidence)))

    def _excess(self, errors: int, occurrences: int, doubt: float) -> float:
        """The log of a character's rate of errors over the usual one, as if seen `doubt` more times at that."""
        return math.log((errors / self._rate + doubt) / (occurrences + doubt))


rules_of = functools.lru_cache(8)(Rules)


def _context(rule: Rule) -> int:
    return len(rule.left + rule.right)


def _log_odds(rule: Rule) -> float:
    return math.log((rule.helped + 0.3) / (rule.seen - rule.helped + 0.7))
