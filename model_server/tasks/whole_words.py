"""Finds complete words for one blank, which may take one token or several."""

import heapq
from collections.abc import Generator, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from model_server.backends.base import Ints
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.beams import Beam, best
from model_server.tasks.windows import Window
from model_server.text import words
from model_server.text.spacing import is_unspaced

LONGEST_WORD = 4
# A word needs dozens of passes, so each reads only this many tokens around the blank.
WINDOW_TOKENS = 64
_NARROWEST_BEAM = 5
# This many of the best tokens are looked through for those that can go on with a word.
_TOKENS_SEEN = 100
# The search is pruned to these counts, which grow in proportion to a wider beam.
# This many unfinished words get a second, a third and a fourth token.
_EXTENDED = (4, 1, 1)
# This many words are judged with the token after them, and this many of those with the token before them too.
_JUDGED = (9, 6)
# Unfinished words of all lengths compete, so each token that one still lacks counts as this much less log-probability.
_TOKEN_COST = 2


class Word(NamedTuple):
    log_probability: float
    characters: str
    tokens: tuple[int, ...]


class WordSearch:
    """A beam search from left to right, in which words of all lengths compete for a fixed number of passes."""

    def __init__(self, model: Model, window: Window, position: int, top_k: int, left: str) -> None:
        """`left` is the character before the blank, if there is one."""
        self._tokenizer, self._ids, self._position = model.tokenizer, window.ids, position
        self._width = max(top_k, _NARROWEST_BEAM)
        self._is_marked, self._follows_kana = model.tokenizer.marks_word_after(left), words.is_kana(left)
        beside = (place for place in (position + 1, position - 1) if place < len(self._ids))
        self._neighbours = [place for place in beside if self._ids[place] not in model.tokenizer.spec.special_ids]
        self._extended = [count * self._width // _NARROWEST_BEAM for count in _EXTENDED]
        self._judged = [count * self._width // _NARROWEST_BEAM for count in _JUDGED]
        passes = LONGEST_WORD + sum(self._extended) + sum(self._judged[: len(self._neighbours)])
        self.tokens = passes * (len(self._ids) + LONGEST_WORD - 1)
        """The most that it reads."""

    def run(self) -> Generator[list[Pass], Results, list[Word]]:
        """Best first."""
        found = yield from self._search()
        # Each word is judged with the tokens beside it, which are unlikely if it is too short or too long.
        for place, count in zip(self._neighbours, self._judged, strict=False):
            passes = {word: self._hiding(place, word.tokens) for word in found[:count]}
            results = yield list(passes.values())
            found = sorted(
                (
                    word._replace(log_probability=word.log_probability + float(results[each][0].named[0]))
                    for word, each in passes.items()
                ),
                reverse=True,
            )
        return found

    def _search(self) -> Generator[list[Pass], Results, list[Word]]:
        """Words by the probability of their own tokens, best first."""
        begun, found = [(length, Beam(0, ())) for length in range(1, LONGEST_WORD + 1)], []
        for done, count in enumerate([*self._extended, 0]):
            passes = {
                (length, beam): Pass(self._filled(beam.tokens, length), [self._position + done], _TOKENS_SEEN)
                for length, beam in begun
            }
            results = yield list(passes.values())
            longer: dict[int, list[Beam]] = {}
            for (length, beam), each in passes.items():
                longer.setdefault(length, []).extend(
                    Beam(beam.log_probability + value, (*beam.tokens, token)) for token, value in best(results[each][0])
                )
            for value, tokens in self._best(longer.pop(done + 1, []), done + 1):
                found.append(Word(value, self._characters(tokens), tokens))
            begun = [(length, beam) for length, beams in longer.items() for beam in self._best(beams, length)]
            begun = heapq.nlargest(count, begun, key=lambda each: each[1].log_probability - _TOKEN_COST * each[0])
            if not begun:
                break
        distinct: dict[str, Word] = {}
        for word in sorted(found, reverse=True):
            distinct.setdefault(word.characters, word)  # The same word can be split into tokens in several ways.
        return list(distinct.values())

    def _best(self, beams: Iterable[Beam], length: int) -> list[Beam]:
        allowed = (beam for beam in sorted(beams, reverse=True) if self._is_allowed(beam.tokens, length))
        return list(islice(allowed, self._width))

    def _is_allowed(self, tokens: Sequence[int], length: int) -> bool:
        tokenizer, characters = self._tokenizer, self._characters(tokens)
        if not tokenizer.written(tokens[-1]):  # SentencePiece's word-start mark can be a token by itself.
            return len(tokens) == 1 < length and tokenizer.starts_word(tokens[0])
        if not (self._may_start(tokens[0]) if len(tokens) == 1 else self._may_continue(tokens[-1])):
            return False
        return (words.is_word if len(tokens) == length else words.may_begin_word)(tokenizer, characters)

    def _may_start(self, token: int) -> bool:
        tokenizer = self._tokenizer
        if tokenizer.space_mark:
            return tokenizer.starts_word(token) or not self._is_marked
        if not tokenizer.labels[token].startswith(tokenizer.spec.continuation):
            return True
        # Without MeCab, WordPiece takes a whole run of kana for one word.
        return self._follows_kana and not tokenizer.spec.mecab and is_unspaced(tokenizer.written(token)[0])

    def _may_continue(self, token: int) -> bool:
        tokenizer = self._tokenizer
        # Without MeCab, WordPiece also starts a word at each kanji, and after it.
        by_character = not (tokenizer.spec.mecab or tokenizer.space_mark) and is_unspaced(tokenizer.written(token)[0])
        return by_character or not tokenizer.starts_word(token)

    def _filled(self, tokens: Sequence[int], length: int) -> Ints:
        blank = [*tokens, *[self._tokenizer.spec.mask_id] * (length - len(tokens))]
        return np.concatenate([self._ids[: self._position], blank, self._ids[self._position + 1 :]])

    def _hiding(self, place: int, tokens: Sequence[int]) -> Pass:
        ids, shifted = self._filled(tokens, len(tokens)), place if place < self._position else place + len(tokens) - 1
        ids[shifted] = self._tokenizer.spec.mask_id
        return Pass(ids, [shifted], 0, [int(self._ids[place])])

    def _characters(self, tokens: Sequence[int]) -> str:
        return "".join(map(self._tokenizer.written, tokens))
