"""The edits that are worth a thought in a sentence."""

import functools
import heapq
import math
import re
from collections.abc import Iterator

from model_server.tasks.correct import dictionary
from model_server.tasks.correct.edits import Edit, occurrences, pairs
from model_server.tasks.correct.look import Look
from model_server.tasks.correct.look_alikes import LOOK_ALIKES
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
_SUSPECT = 4.0
# How many of the nearest shapes are always tried, and how many more that the dictionary or the vocabulary favours.
_NEAREST, _FAVOURED = 3, 4
# The dictionary chooses among this many of the nearest shapes. Kana are seldom mistaken for a distant one.
_KANJI_TRIED, _KANA_TRIED = 150, 40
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
            edits.update(self._swaps(place), self._restorations(place, often_misread), [Edit(place, place + 1, "")])
        edits.update(*map(self._insertions, {place + side for place in suspects for side in (0, 1)}))
        return set(filter(self._is_japanese, edits))

    def around(self, start: int, end: int, chars: int = _AROUND) -> tuple[str, str]:
        return self.text[max(0, start - chars) : start], self.text[end : end + chars]

    def _offered(self, tokenizer: Tokenizer) -> Iterator[tuple[Edit, float]]:
        """The model's own offers that differ from the text in one character."""
        for piece, scores in zip(self.look.scored.pieces, self.look.scores, strict=True):
            old = self.text[piece.start : piece.end]
            for token, score in zip(scores.best_ids.tolist(), scores.best.tolist(), strict=True):
                if (new := tokenizer.written(token)) and new != old and abs(len(new) - len(old)) <= 1:
                    before, after = common_ends(old, new)
                    if max(len(old), len(new)) - before - after == 1:
                        yield Edit(piece.start + before, piece.end - after, new[before : len(new) - after]), score

    def _is_suspect(self, place: int) -> bool:
        surprise, token = self.look.surprise, self.look.token_at(place)
        return surprise(token) + max(surprise(token - 1), surprise(token + 1)) / 2 > _SUSPECT

    def _swaps(self, place: int) -> Iterator[Edit]:
        character, known = self.text[place], shapes()
        if character not in known.places:
            return
        likeness, (left, right) = known.likeness(known.places[character]), self.around(place, place + 1, _GLANCE)
        near = IS_LETTER.findall(likeness.nearest)[: _KANJI_TRIED if character >= "一" else _KANA_TRIED]
        ranked = enumerate(zip(near, dictionary.costs(left, near, right), strict=True), 1)
        costs = {each: cost + math.log(rank) for rank, (each, cost) in ranked}
        words = {
            each: math.log1p(likeness.ranks[known.places[each]]) - 2 * length
            for each, length in self.completions(place, place + 1).items()
            if each in known.places and each != character
        }
        favoured = (each for table in (costs, words) for each in heapq.nsmallest(_FAVOURED, table, table.__getitem__))
        yield from (Edit(place, place + 1, each) for each in (*near[:_NEAREST], *favoured))

    def _restorations(self, place: int, characters: str) -> Iterator[Edit]:
        if characters and self.text[place] >= "一":
            left, right = self.around(place, place + 1, _GLANCE)
            now, *costs = dictionary.costs(left, self.text[place] + characters, right)
            best = heapq.nsmallest(_FAVOURED, zip(costs, characters, strict=True))
            yield from (Edit(place, place + 1, each) for cost, each in best if cost < now)

    def _insertions(self, place: int) -> Iterator[Edit]:
        left, right = self.around(place, place, _GLANCE)
        best = sorted(zip(dictionary.costs(left, _OFTEN_MISSED, right), _OFTEN_MISSED, strict=True))[:2]
        yield from (Edit(place, place, each) for _, each in best)
        yield from (Edit(place, place, each) for each, length in self.completions(place, place).items() if length > 3)

    def _is_japanese(self, edit: Edit) -> bool:
        if edit.parts:
            return all(map(self._is_japanese, edit.parts))
        old, before = self.text[edit.start : edit.end], self.text[edit.start - 1 : edit.start]
        is_doubled = len(old) == 1 and self.text.startswith(old, edit.end)  # Japanese prints its own dash as two.
        # An insertion has no `old`, and so needs a letter before it, as a dash does.
        is_letter = IS_LETTER.match(old) or (old in _DASHES and IS_LETTER.match(before) and not is_doubled)
        return bool(is_letter and (not edit.replacement or IS_LETTER.match(edit.replacement)))
