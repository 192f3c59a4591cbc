"""One edit on trial: the model reads the tokens that it changes, and their neighbours, in two passes."""

from collections.abc import Sequence
from typing import NamedTuple

from model_server.tasks.correct.edits import Edit, edited
from model_server.tasks.correct.look import MOST_SURPRISE, Look
from model_server.tasks.differences import common_ends
from model_server.text.tokenizer import Tokenizer

READINGS = 2


class Slot(NamedTuple):
    """A part of a pass, with `ids` in place of the sentence's tokens `[start, end)`. Equal slots are shared."""

    start: int
    end: int
    ids: tuple[int, ...]


class Trial:
    def __init__(self, edit: Edit, clues: Sequence[float], log_odds: float, unlikeness: float) -> None:
        self.edit = edit
        self.unlikeness = unlikeness
        """How far apart the two shapes are, from 0 to about 1."""
        self.evidence = [list(clues)]
        """The inputs of the built-in weights: before any reading, and after each."""
        self.log_odds = log_odds
        """That the edit is right, by the built-in weights."""
        self.changed: range | None = None
        """The sentence's tokens that it changes, once it has been spelled."""
        self._scores: dict[int, float] = {}

    @property
    def readings(self) -> int:
        return len(self.evidence) - 1

    def spell(self, tokenizer: Tokenizer, text: str, look: Look) -> bool:
        """False if the model cannot read the change. All is tokenized, since an edit re-splits its neighbours."""
        new_text = edited(text, [self.edit])
        old, pieces = [each.id for each in look.scored.pieces], tokenizer.split(new_text)
        new = [each.id for each in pieces]
        before, after = common_ends(old, new)
        self.changed, self._inside = range(before, len(old) - after), range(before, len(new) - after)
        self._around = range(max(0, before - 1), min(len(new), self._inside.stop + 1))
        self._new, self._growth = new, len(new) - len(old)
        self._first = next((at for at in self._inside if pieces[at].end > self.edit.start), before)
        # One likely token stands for every unknown word, so its score says nothing of the spelling that it hides.
        return bool(new) and old != new and not any(tokenizer.is_unknown(pieces[at], new_text) for at in self._inside)

    def hidden(self) -> dict[int, int]:
        """The tokens that the next reading scores, by their places in its slot. The first has the edited one."""
        own = [at for at in self._around if (at - self._first) % 2 == self.readings]
        return {at - self._around.start: self._new[at] for at in own or self._around}  # A pass needs a mask.

    def slot(self, mask_id: int) -> Slot:
        hidden, around = self.hidden(), self._around
        ids = tuple(mask_id if place in hidden else self._new[at] for place, at in enumerate(around))
        return Slot(around.start, around.stop - self._growth, ids)

    def record(self, scores: dict[int, float], best: float, look: Look) -> None:
        """`scores` are those of `hidden`, and `best` is that of the model's own choice at the first of them."""
        assert self.changed is not None
        self._scores |= {self._around.start + place: max(-MOST_SURPRISE, each) for place, each in scores.items()}
        inside = [each for at, each in self._scores.items() if at in self._inside]
        beside = {
            at if at < self._inside.start else at - self._growth: each
            for at, each in self._scores.items()
            if at not in self._inside
        }
        old = sum(map(look.surprise, self.changed))
        reading = [
            min(4, len(self._inside)),
            min(4, len(self.changed)),
            min(40, old),
            max(-40, sum(inside)),
            max(-30, min(30, old + sum(inside))),
            min(inside, default=0),
            sum(beside.values()),
            sum(each + look.surprise(at) for at, each in beside.items()),
            best,
        ]
        self.evidence.append([*self.evidence[-1], *reading])
