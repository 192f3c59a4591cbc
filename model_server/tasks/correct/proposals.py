"""The edits that are worth a thought in a sentence."""

import functools
import heapq
import math
import re
from collections.abc import Iterator
from itertools import chain

from model_server.tasks.correct import dictionary
from model_server.tasks.correct.edits import Edit, occurrences, pairs
from model_server.tasks.correct.look import Look
from model_server.tasks.correct.look_alikes import LOOK_ALIKES
from model_server.tasks.correct.misreadings import chance, misreadings
from model_server.tasks.correct.shapes import shapes
from model_server.tasks.correct.vocabulary import LETTER, vocabulary_of
from model_server.tasks.differences import common_ends
from model_server.text.tokenizer import Tokenizer

IS_LETTER = re.compile(LETTER)
_HIRAGANA = re.compile("[ぁ-ゖ]")
# Without hiragana, these show Korean, a whole sentence of Chinese, and English. Japanese names have none of them.
_FOREIGN = re.compile(r"[가-힣]|[一-鿿,、]{12}[。!?]|(?: [A-Za-z]\S*){3}")
_DASHES = "-‐–—―−"
# What a scanner is likeliest to miss, and a sentence to need.
_OFTEN_MISSED = "のをにはがともでしてたいるっーッン"
# Only the look-alikes are tried at a character unless its token's surprise, plus half its neighbour's, is above this.
_SUSPECT = 5.0
# A proposal may be less likely than the text by this much, in nats. Those below it are many, and seldom right.
_MODEL_SLACK, _DICTIONARY_SLACK = 2, 1
# How many characters are proposed in a place from each list of them.
_FAVOURED = 5
# The dictionary chooses among this many candidates. Kana are seldom mistaken for a distant one.
_KANJI_TRIED, _KANA_TRIED = 180, 40
# The dictionary reads this many characters on each side of an edit, and fewer while it chooses among many.
_AROUND, _GLANCE = 8, 4


def is_japanese(sentence: str) -> bool:
    return bool(_HIRAGANA.search(sentence) or (IS_LETTER.search(sentence) and not _FOREIGN.search(sentence)))


class Proposals:
    def __init__(self, tokenizer: Tokenizer, text: str, look: Look) -> None:
        self.text, self.look, vocabulary = text, look, vocabulary_of(tokenizer)
        self.completions = functools.cache(lambda start, end: vocabulary.completions(text[:start], text[end:]))
        self.offers = dict(sorted(self._offered(tokenizer), key=lambda each: each[1]))
        """The edits that the model itself would make, with their log-probabilities."""

    def edits(self, often_misread: str) -> set[Edit]:
        """They change only Japanese letters, and dashes beside those. `often_misread` may have become anything."""
        text, edits = self.text, set(self.offers)
        for character in set(text):
            for other in LOOK_ALIKES.get(character, "ー一" if character in _DASHES else ""):
                repeats = [Edit(start, start + 1, other) for start in occurrences(character, text)]
                edits.update(repeats, pairs(text, repeats))
        suspects = [
            place for place, character in enumerate(text) if IS_LETTER.match(character) and self._is_suspect(place)
        ]
        for place in suspects:
            edits.update(self._swaps(place, often_misread), [Edit(place, place + 1, "")])
        edits.update(*map(self._insertions, {place + side for place in suspects for side in (0, 1)}))
        return set(filter(self._is_japanese, edits))

    def around(self, start: int, end: int, chars: int = _AROUND) -> tuple[str, str]:
        return self.text[max(0, start - chars) : start], self.text[end : end + chars]

    def _offered(self, tokenizer: Tokenizer) -> Iterator[tuple[Edit, float]]:
        """The model's own offers that differ from the text in one character."""
        look = self.look
        for piece, scores, surprise in zip(look.scored.pieces, look.scores, look.surprises, strict=True):
            old, is_rival = self.text[piece.start : piece.end], scores.best > -surprise - _MODEL_SLACK
            for token, score in zip(scores.best_ids[is_rival].tolist(), scores.best[is_rival].tolist(), strict=True):
                if (new := tokenizer.written(token)) and new != old and abs(len(new) - len(old)) <= 1:
                    before, after = common_ends(old, new)
                    if max(len(old), len(new)) - before - after == 1:
                        yield Edit(piece.start + before, piece.end - after, new[before : len(new) - after]), score

    def _is_suspect(self, place: int) -> bool:
        surprise, token = self.look.surprise, self.look.token_at(place)
        return surprise(token) + max(surprise(token - 1), surprise(token + 1)) / 2 > _SUSPECT

    def _swaps(self, place: int, often_misread: str) -> Iterator[Edit]:
        if (read := self.text[place]) not in shapes().places:
            return
        near = _candidates(read)[: _KANJI_TRIED if read >= "一" else _KANA_TRIED]
        words = "".join(sorted(self.completions(place, place + 1), key=lambda each: -chance(read, each)))
        misread = often_misread if read >= "一" else ""
        costs = self._plausible(place, place + 1, near + words + misread)
        # The further down its list a character is, the more the dictionary must favour it.
        for characters in near, words, misread:
            ranked = [(costs[each] + math.log(rank), each) for rank, each in enumerate(characters, 1) if each in costs]
            yield from (Edit(place, place + 1, each) for _, each in heapq.nsmallest(_FAVOURED, ranked))

    def _insertions(self, place: int) -> Iterator[Edit]:
        words = "".join(each for each, length in self.completions(place, place).items() if length > 3)
        costs = self._plausible(place, place, _OFTEN_MISSED + words)
        return (Edit(place, place, each) for each in heapq.nsmallest(_FAVOURED, costs, costs.__getitem__))

    def _plausible(self, start: int, end: int, characters: str) -> dict[str, float]:
        """Those that the dictionary likes about as well as the text here, or better, with their costs."""
        left, right = self.around(start, end, _GLANCE)
        spellings = list(dict.fromkeys([self.text[start:end], *characters]))
        now, *costs = dictionary.costs(left, spellings, right)
        return {each: cost for each, cost in zip(spellings[1:], costs, strict=True) if cost < now + _DICTIONARY_SLACK}

    def _is_japanese(self, edit: Edit) -> bool:
        if edit.parts:
            return all(map(self._is_japanese, edit.parts))
        old, before = self.text[edit.start : edit.end], self.text[edit.start - 1 : edit.start]
        is_doubled = len(old) == 1 and self.text.startswith(old, edit.end)  # Japanese prints its own dash as two.
        # An insertion has no `old`, and so needs a letter before it, as a dash does.
        is_letter = IS_LETTER.match(old) or (old in _DASHES and IS_LETTER.match(before) and not is_doubled)
        return bool(is_letter and (not edit.replacement or IS_LETTER.match(edit.replacement)))


@functools.lru_cache(4096)
def _candidates(read: str) -> str:
    """What may have been printed: by turns, the nearest shapes and what a scanner most often reads so."""
    place = shapes().places[read]
    both = zip(shapes().likeness(place).nearest, misreadings().origins(place).likeliest, strict=False)
    return "".join(filter(IS_LETTER.match, dict.fromkeys(chain.from_iterable(both))))
