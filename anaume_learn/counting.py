"""Counts, for each edit that a scanner needed and each context of it, how often that edit would have helped."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import NamedTuple

from anaume.api.profile import END, FORMAT_VERSION, LONGEST_CONTEXT, LONGEST_EDIT, START, Profile, Rule, Trust
from anaume.limits import MAX_PROFILE_CHARS
from anaume_learn.pairs import Pair
from model_server.tasks.correct.rules import Matcher

# A rule with a context is kept only if it helps at least this often.
_WORTH_KEEPING = 0.15
_MOST_CHARACTERS = 10_000


class _Pattern(NamedTuple):
    left: str
    read: str
    true: str
    right: str

    def wider(self) -> list["_Pattern"]:
        """Those with one character less of context."""
        shorter = self._replace(left=self.left[1:]), self._replace(right=self.right[:-1])
        return [each for each in shorter if each != self]


@dataclass
class Counts:
    needed: Counter[_Pattern] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)
    helped: Counter[_Pattern] = field(default_factory=Counter)
    seen: Counter[_Pattern] = field(default_factory=Counter)


def count(folds: Sequence[Sequence[Pair]]) -> list[Counts]:
    """For each fold, so that any of them can be left out of the rules."""
    counts = [Counts(Counter(pattern for pair in fold for pattern in _patterns(pair))) for fold in folds]
    matcher = Matcher({pattern for each in counts for pattern in each.needed})
    for each, fold in zip(counts, folds, strict=True):
        each.written.update("".join("".join(pair.read for pair in fold).split()))
        for pair, copies in Counter(fold).items():
            for edit, pattern in matcher.matches(pair.read):
                each.seen[pattern] += copies
                each.helped[pattern] += copies * pair.is_helped_by(edit)
    return counts


def profile_from(folds: Iterable[Counts], trust: Trust, model_name: str) -> Profile:
    total = Counts()
    for each in folds:
        total.needed.update(each.needed)
        total.written.update(each.written)
        total.helped.update(each.helped)
        total.seen.update(each.seen)
    return Profile(
        format_version=FORMAT_VERSION,
        model=model_name,
        trust=trust,
        written="".join(f"{character}{times} " for character, times in total.written.most_common(_MOST_CHARACTERS)),
        rules="\n".join(each.line for each in _rules(total)),
    )


def _rules(total: Counts) -> list[Rule]:
    """Those that helped most often come first. There are as many as fit in a profile."""

    def is_kept(pattern: _Pattern) -> bool:
        helped, seen = total.helped[pattern], total.seen[pattern]
        if not pattern.left + pattern.right:
            return helped > 0
        # More context is of use only where it picks out the cases that were helped.
        is_sharper = all(
            helped * total.seen[each] > total.helped[each] * seen for each in pattern.wider() if total.seen[each]
        )
        return is_sharper and helped >= _WORTH_KEEPING * seen

    rules = [Rule(*pattern, total.helped[pattern], total.seen[pattern]) for pattern in filter(is_kept, total.needed)]
    rules.sort(
        key=lambda rule: (-rule.helped, bool(rule.left + rule.right), rule.seen, len(rule.left + rule.right), rule)
    )
    sizes = accumulate(len(rule.line) + 1 for rule in rules)
    return [rule for rule, size in zip(rules, sizes, strict=True) if size <= MAX_PROFILE_CHARS]


def _patterns(pair: Pair) -> Iterator[_Pattern]:
    edits = list(pair.needed_edits())
    for start, end, true, _ in filter(pair.protection.allows, edits) if edits else ():
        if max(end - start, len(true)) <= LONGEST_EDIT:
            before, after = START + pair.read[:start], pair.read[end:] + END
            lefts = {before[max(0, len(before) - length) :] for length in range(LONGEST_CONTEXT + 1)}
            rights = {after[:length] for length in range(LONGEST_CONTEXT + 1)}
            for left, right in product(lefts, rights):
                if left or right or start < end:
                    yield _Pattern(left, pair.read[start:end], true, right)
