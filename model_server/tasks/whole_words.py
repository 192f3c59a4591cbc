"""Finds complete words for one blank, which may take one token or several."""

import math
from collections.abc import Generator, Iterable, Sequence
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


class Word(NamedTuple):
    log_probability: float
    characters: str
    tokens: tuple[int, ...]


class WordSearch:
    """A beam search for each length, from left to right. The words of all lengths are then compared."""

    def __init__(self, model: Model, window: Window, position: int, top_k: int, left: str) -> None:
        """`left` is the character before the blank, if there is one."""
        self._tokenizer, self._ids, self._position = model.tokenizer, window.ids, position
        self._width = max(top_k, _NARROWEST_BEAM)
        self._is_marked, self._follows_kana = model.tokenizer.marks_word_after(left), words.is_kana(left)
        beside = (place for place in (position - 1, position + 1) if place < len(self._ids))
        self._neighbours = [place for place in beside if self._ids[place] not in model.tokenizer.spec.special_ids]
        self.tokens = sum(
            (1 + self._width * (length - 1 + len(self._neighbours))) * (len(self._ids) + length - 1)
            for length in range(1, LONGEST_WORD + 1)
        )

    def run(self) -> Generator[list[Pass], Results, list[Word]]:
        """Best first."""
        beams = {length: [Beam(0, ())] for length in range(1, LONGEST_WORD + 1)}
        for done in range(LONGEST_WORD):
            passes = {
                (length, beam): Pass(self._filled(beam.tokens, length), [self._position + done], _TOKENS_SEEN)
                for length, each in beams.items()
                if length > done
                for beam in each
            }
            results = yield list(passes.values())
            for length in range(done + 1, LONGEST_WORD + 1):
                longer = (
                    Beam(beam.log_probability + value, (*beam.tokens, token))
                    for beam in beams[length]
                    for token, value in best(results[passes[length, beam]][0])
                )
                beams[length] = self._best(longer, length)
        found: dict[str, Word] = {}
        for word in (yield from self._compare([beam for each in beams.values() for beam in each])):
            found.setdefault(word.characters, word)  # The same word can be split into tokens in several ways.
        return list(found.values())

    def _best(self, beams: Iterable[Beam], length: int) -> list[Beam]:
        kept: list[Beam] = []
        for beam in sorted(beams, reverse=True):
            if len(kept) < self._width and self._is_allowed(beam.tokens, length):
                kept.append(beam)
        return kept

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

    def _compare(self, beams: Sequence[Beam]) -> Generator[list[Pass], Results, list[Word]]:
        """Each word is judged with the tokens beside it, which are unlikely if it is too short or too long."""
        passes = {beam: [self._hiding(place, beam.tokens) for place in self._neighbours] for beam in beams}
        results = yield [each for some in passes.values() for each in some]
        totals = {
            beam: beam.log_probability + math.fsum(float(results[each][0].named[0]) for each in passes[beam])
            for beam in beams
        }
        return sorted((Word(totals[beam], self._characters(beam.tokens), beam.tokens) for beam in beams), reverse=True)

    def _filled(self, tokens: Sequence[int], length: int) -> Ints:
        blank = [*tokens, *[self._tokenizer.spec.mask_id] * (length - len(tokens))]
        return np.concatenate([self._ids[: self._position], blank, self._ids[self._position + 1 :]])

    def _hiding(self, place: int, tokens: Sequence[int]) -> Pass:
        ids, shifted = self._filled(tokens, len(tokens)), place if place < self._position else place + len(tokens) - 1
        ids[shifted] = self._tokenizer.spec.mask_id
        return Pass(ids, [shifted], 0, [int(self._ids[place])])

    def _characters(self, tokens: Sequence[int]) -> str:
        return "".join(map(self._tokenizer.written, tokens))
