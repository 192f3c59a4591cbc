"""The passes that score a text's own tokens while they are hidden. The score, rank and correct tasks share them."""

import math
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple, TypeVar

import numpy as np

from anaume.api.rank import RankRequest
from anaume.api.score import ScoreRequest
from anaume.limits import APPROXIMATE_PASSES, MAX_MASKS
from model_server.backends.base import Scores
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.base import STEP_TOKENS
from model_server.text.pieces import Piece

K = TypeVar("K")

Group = Sequence[int]
"""The tokens that one pass hides and scores, as rising indices into a text's `pieces`."""

# When `approximate` hides several tokens in one pass, about this many stay in sight between each and the next.
GAP = APPROXIMATE_PASSES - 1
# In a text that is longer than the model's window, a group spans at most this much of it. The rest is context.
_SPAN_OF_WINDOW = 3 / 4
# To keep apart from its repeat, a token tries this many groups. It starts its own only while there are few.
_GROUPS_TRIED, _GROUPS_FOR_REPEATS = 3, 6


def guess(model: Model) -> float:
    """The log-probability of a blind guess among the whole vocabulary, which each unknown character is charged.

    One likely token stands for every unknown word, so its own score says nothing of the characters that it hides.
    """
    return -math.log(model.manifest.vocabulary_size)


def advice_for(request: ScoreRequest | RankRequest) -> str:
    """What makes it cheaper, besides a shorter text."""
    if request.approximate:
        return "Split it, or shorten 'prefix'." if request.prefix else "Split it."
    shorten = "shorten 'prefix', " if request.prefix else ""
    return f"To {request.task} more, {shorten}set 'approximate', or set 'context' to a few dozen tokens."


class Prefix(NamedTuple):
    """What the model reads before a text. It is tokenized by itself, so it is the same for every text."""

    ids: Sequence[int] = ()
    space: str = ""
    """A space at its end, which goes to the text: some vocabularies write a space as a part of the next word."""

    @classmethod
    def of(cls, model: Model, prefix: str | None) -> "Prefix":
        if not prefix:
            return cls()
        pieces = model.tokenizer.split(prefix.rstrip(" "))[-model.manifest.max_tokens :]
        return cls([piece.id for piece in pieces], " " if pieces and prefix.endswith(" ") else "")


class ScoredText:
    """A tokenized text. Its passes are made on demand, since together they can grow with the square of its length."""

    def __init__(self, model: Model, text: str, method: str, context: int | None, prefix: Prefix | None = None) -> None:
        tokenizer, self._guess, prefix = model.tokenizer, guess(model), prefix or Prefix()
        self._spec, self._width = tokenizer.spec, model.manifest.max_tokens - 2
        space = prefix.space if text[:1].strip() else ""
        # While a token is scored, the later tokens of its word are hidden too.
        words = (
            tokenizer.words(space + text)
            if method == "word-l2r"
            else [[piece] for piece in tokenizer.split(space + text)]
        )
        self.pieces = list(chain.from_iterable(words))
        if space:
            self.pieces = [Piece(token, max(0, start - 1), max(0, end - 1)) for token, start, end in self.pieces]
        self._ids, self._offset = [*prefix.ids, *(piece.id for piece in self.pieces)], len(prefix.ids)
        self._context = len(self._ids) if context is None else context
        self._word_ends = [end for word, end in zip(words, accumulate(map(len, words)), strict=True) for _ in word]
        self.unknown_chars = tokenizer.unknown_chars(self.pieces, text)
        """For each token, how many characters it hides from the model."""
        self._written = [tokenizer.written(piece.id) for piece in self.pieces]
        self.is_readable = any(
            written.strip() and not tokenizer.is_unknown(piece, text)
            for piece, written in zip(self.pieces, self._written, strict=True)
        )
        """Whether the model reads anything but spaces and unknown tokens."""

    @property
    def length(self) -> int:
        """The number of tokens, where each unknown character counts as one."""
        return sum(max(1, count) for count in self.unknown_chars)

    def charge(self, index: int) -> float:
        """What is added to a token's log-probability for its unknown characters."""
        return self.unknown_chars[index] * self._guess

    def groups(self, indices: Iterable[int], gap: int | None) -> list[Group]:
        """Rising indices share a pass if about `gap` tokens stay in sight between them. With None, each has its own."""
        if gap is None:
            return [(index,) for index in indices]
        groups: list[list[int]] = []
        waiting: deque[list[int]] = deque()
        for index in indices:
            if (group := self._take(waiting, index, gap)) is None:
                groups.append(group := [])
            group.append(index)
            waiting.append(group)
        return list(groups)

    def tokens_to_read(self, groups: Iterable[Group]) -> int:
        around = len(self._spec.enclose([]))
        return sum(len(self._window(group)) + around for group in groups)

    def is_truncated(self, groups: Iterable[Group]) -> bool:
        return any(len(self._window(group)) < len(self._ids) for group in groups)

    def hiding(self, group: Group, top_k: int = 0, until: int = 0) -> Pass:
        """The tokens after them and before `until` are hidden too."""
        window = self._window(group)
        ids = np.array(self._spec.enclose(self._ids[window.start : window.stop]), np.int64)
        shift = 1 + self._offset - window.start
        for index in group:
            end = max(until, self._word_ends[index])
            ids[shift + index : min(shift + end, 1 + len(window))] = self._spec.mask_id
        return Pass(ids, [shift + index for index in group], top_k, [self.pieces[index].id for index in group])

    def _take(self, waiting: deque[list[int]], index: int, gap: int) -> list[int] | None:
        """Takes out the group that this token joins, if any. The one that has waited longest is first."""
        while waiting and not self._can_join(waiting[0], index):
            waiting.popleft()
        if not waiting or self._word_ends[waiting[0][-1]] + gap > index:
            return None
        # A rare word is likely only while its repeat is in sight. That is worth a narrower gap, or a few more passes.
        slack, written = gap // 4, self._written[index]
        for place, group in enumerate(islice(waiting, _GROUPS_TRIED)):
            is_free = self._word_ends[group[-1]] + gap - slack <= index and self._can_join(group, index)
            if is_free and all(self._written[other] != written for other in group):
                del waiting[place]
                return group
        return waiting.popleft() if len(waiting) >= _GROUPS_FOR_REPEATS else None

    def _can_join(self, group: Group, index: int) -> bool:
        """Not if their contexts are apart, since one pass would then read more than two."""
        fits = len(self._ids) <= self._width or index - group[0] < self._width * _SPAN_OF_WINDOW
        return fits and len(group) < MAX_MASKS and index - group[-1] <= 2 * self._context + 1

    def _window(self, group: Group) -> range:
        """What a pass reads of the prefix and the text together."""
        left, right = self._offset + group[0], self._offset + group[-1]
        first, last = max(0, left - self._context), min(len(self._ids), right + self._context + 1)
        first = max(first, min((left + right) // 2 - self._width // 2, last - self._width))
        return range(first, min(last, first + self._width))


def read_groups(
    groups: dict[ScoredText, list[Group]], top_k: int = 0
) -> Generator[list[Pass], Results, dict[ScoredText, dict[int, Scores]]]:
    """For each text, the scores at each token of its groups. Their `named` has only that token's own."""
    passes = (((text, *group), text.hiding(group, top_k)) for text, each in groups.items() for group in each)
    results = yield from in_steps(passes)
    return {
        text: {
            index: scores._replace(named=scores.named[place : place + 1])
            for group in each
            for place, (index, scores) in enumerate(zip(group, results.pop((text, *group)), strict=True))
        }
        for text, each in groups.items()
    }


def in_steps(passes: Iterable[tuple[K, Pass]]) -> Generator[list[Pass], Results, dict[K, list[Scores]]]:
    """Runs passes, and holds only one step's worth of them at a time."""
    scores: dict[K, list[Scores]] = {}
    remaining = iter(passes)
    while True:
        step, tokens = {}, 0
        for key, each in remaining:
            step[key] = each
            if (tokens := tokens + len(each.ids)) >= STEP_TOKENS:
                break
        if not step:
            return scores
        results = yield list(step.values())
        scores |= {key: results[each] for key, each in step.items()}
