"""Sentences as a scanner read them, beside what was printed."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from model_server.model import Model
from model_server.tasks.correct.edits import Edit, Protection, edited
from model_server.tasks.correct.sentences import sentences
from model_server.text.cleaned import Cleaned


class Pair(NamedTuple):
    read: str
    true: str

    @property
    def errors(self) -> int:
        return Levenshtein.distance(*self)

    @property
    def protection(self) -> Protection:
        """`read` is already clean. Cleaned again without its neighbours, it could lose a space."""
        return Protection(Cleaned(self.read, kept=self.read), (), keeps_literals=True)

    def is_helped_by(self, edit: Edit) -> bool:
        if edit.parts:
            return all(map(self.is_helped_by, edit.parts))
        return self.read != self.true and Pair(edited(self.read, [edit]), self.true).errors < self.errors

    def needed_edits(self) -> Iterator[Edit]:
        """Each run of wrong characters is one edit. If it keeps its length, each of its characters is one too."""
        read_at = true_at = 0
        for same in Levenshtein.editops(*self).as_matching_blocks():
            true = self.true[true_at : same.b]
            if true or read_at < same.a:
                yield Edit(read_at, same.a, true)
            if 1 < len(true) == same.a - read_at:
                yield from (Edit(place, place + 1, each) for place, each in enumerate(true, read_at))
            read_at, true_at = same.a + same.size, same.b + same.size


def sentence_pairs(read: str, true: str, model: Model) -> list[Pair]:
    """Cleaned and cut as `correct` does it."""
    cleaned, true = Cleaned(read), Cleaned(true).text
    places = [len(true)] * (len(cleaned.text) + 1)
    for block in Levenshtein.opcodes(cleaned.text, true):
        for place in range(block.src_start, block.src_end):
            places[place] = min(block.dest_end, block.dest_start + place - block.src_start)
    places[0] = 0
    return [
        Pair(each.text, true[places[each.start] : places[each.start + len(each.text)]].strip())
        for each in sentences(cleaned, model)
    ]
