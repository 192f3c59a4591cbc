"""The passes that score a text's own tokens, one hidden at a time. The score, rank and correct tasks share them."""

import math
from collections.abc import Generator, Iterable
from itertools import accumulate, chain
from typing import TypeVar

import numpy as np

from model_server.backends.base import Scores
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.base import STEP_TOKENS

K = TypeVar("K")


def guess(model: Model) -> float:
    """The log-probability of a blind guess among the whole vocabulary, which each unknown character is charged.

    One likely token stands for every unknown word, so its own score says nothing of the characters that it hides.
    """
    return -math.log(model.manifest.vocabulary_size)


class ScoredText:
    """A tokenized text. Its passes are made on demand, since together they grow with the square of its length."""

    def __init__(self, model: Model, text: str, method: str, context: int | None) -> None:
        tokenizer, self._guess = model.tokenizer, guess(model)
        self._spec, self._context, self._width = tokenizer.spec, context, model.manifest.max_tokens - 2
        # While a token is scored, the later tokens of its word are hidden too.
        words = tokenizer.words(text) if method == "word-l2r" else [[piece] for piece in tokenizer.split(text)]
        self.pieces = list(chain.from_iterable(words))
        self._ids = [piece.id for piece in self.pieces]
        self._word_ends = [end for word, end in zip(words, accumulate(map(len, words)), strict=True) for _ in word]
        self.unknown_chars = tokenizer.unknown_chars(self.pieces, text)
        """For each token, how many characters it hides from the model."""
        self.is_readable = any(
            tokenizer.written(piece.id).strip() and not tokenizer.is_unknown(piece, text) for piece in self.pieces
        )
        """Whether the model reads anything but spaces and unknown tokens."""

    @property
    def length(self) -> int:
        """The number of tokens, where each unknown character counts as one."""
        return sum(max(1, count) for count in self.unknown_chars)

    def log_probability(self, index: int, scores: Scores) -> float:
        """A token's, from the scores of the pass that hides it."""
        return float(scores.named[0]) + self.unknown_chars[index] * self._guess

    @property
    def tokens_to_read(self) -> int:
        around = len(self._spec.enclose([]))
        return sum(len(self._window(index)) + around for index in range(len(self.pieces)))

    @property
    def is_truncated(self) -> bool:
        return bool(self.pieces) and len(self._window(0)) < len(self.pieces)

    def hiding(self, index: int, top_k: int = 0, until: int = 0) -> Pass:
        """The tokens after it and before `until` are hidden too."""
        spec, window = self._spec, self._window(index)
        ids = np.array(spec.enclose(self._ids[window.start : window.stop]), np.int64)
        position = 1 + index - window.start
        ids[position : 1 + min(max(until, self._word_ends[index]), window.stop) - window.start] = spec.mask_id
        return Pass(ids, [position], top_k, [self.pieces[index].id])

    def _window(self, index: int) -> range:
        count = len(self.pieces)
        context = count if self._context is None else self._context
        first, last = max(0, index - context), min(count, index + context + 1)
        first = max(first, min(index - self._width // 2, last - self._width))
        return range(first, min(last, first + self._width))


def in_steps(passes: Iterable[tuple[K, Pass]]) -> Generator[list[Pass], Results, dict[K, Scores]]:
    """Runs passes of one mask each, and holds only one step's worth of them at a time."""
    scores: dict[K, Scores] = {}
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
        scores |= {key: results[each][0] for key, each in step.items()}
