"""Puts the next readings of several trials into one pass over a sentence."""

from collections.abc import Sequence

import numpy as np

from anaume.limits import MAX_MASKS
from model_server.backends.base import Scores
from model_server.model import Model
from model_server.passes import Pass
from model_server.tasks.correct.look import Look
from model_server.tasks.correct.trial import Slot, Trial

# This many of the sentence's own tokens stay between two slots.
_GAP = 1


class SharedPass:
    def __init__(self, model: Model, look: Look, waiting: Sequence[Trial]) -> None:
        """It takes those of `waiting` that fit, in their order."""
        self._look, spec, own = look, model.tokenizer.spec, [piece.id for piece in look.scored.pieces]
        slots: dict[Slot, list[Trial]] = {}
        room, masks_left = model.manifest.max_tokens - len(spec.enclose(own)), MAX_MASKS
        for trial in waiting:
            slot = trial.slot(spec.mask_id)
            growth = len(slot.ids) - (slot.end - slot.start)
            if slot in slots:
                slots[slot].append(trial)
            elif growth <= room and len(slot.ids) <= masks_left and all(_are_apart(slot, each) for each in slots):
                slots[slot], room, masks_left = [trial], room - growth, masks_left - len(slot.ids)
        self.trials: dict[Trial, int] = {}
        """Each with the position at which its slot begins."""
        ids, done = list[int](), 0
        for slot in sorted(slots):
            ids += own[done : slot.start]
            self.trials |= dict.fromkeys(slots[slot], 1 + len(ids))
            ids += slot.ids
            done = slot.end
        masks = sorted({offset + place for trial, offset in self.trials.items() for place in trial.hidden()})
        named = sorted({token for trial in self.trials for token in trial.hidden().values()})
        self.pass_ = Pass(np.array(spec.enclose(ids + own[done:]), np.int64), masks, 1, named)

    def record(self, scores: Sequence[Scores]) -> None:
        """Gives each trial its part of this pass's scores."""
        at, named = dict(zip(self.pass_.masks, scores, strict=True)), self.pass_.named
        for trial, offset in self.trials.items():
            hidden = trial.hidden()
            own = {place: float(at[offset + place].named[named.index(token)]) for place, token in hidden.items()}
            trial.record(own, float(at[offset + min(hidden)].best[0]), self._look)


def _are_apart(one: Slot, other: Slot) -> bool:
    return one.end + _GAP <= other.start or other.end + _GAP <= one.start
