"""What a task asks of a model, and what it gets back. Both are part of the Task contract."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anaume.bundle.manifest import SparseSpec
from model_server.backends.base import Floats, Ints, Scores


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of the model over one token sequence. Each mask gets the `top_k` best tokens, and the `named` ones."""

    ids: Ints
    masks: Sequence[int]
    top_k: int
    named: Sequence[int] = ()
    is_pooled: bool = False
    """Such a pass has no masks, and one result: the `top_k` tokens by their greatest logit anywhere, if above 0."""
    token_cost: float = 1

    @property
    def cost(self) -> int:
        """Its time, as a number of a fill's tokens."""
        return round(self.token_cost * len(self.ids))


Results = Mapping[Pass, list[Scores]]
"""For each pass, the scores at each of its masks."""


def greatest(values: Floats, count: int) -> Ints:
    """The places of at most `count` values above 0, in rising order. NaN is the greatest, so that it is noticed."""
    places = np.flatnonzero(~(values <= 0))
    return places if len(places) <= count else np.sort(places[np.argsort(values[places])[-count:]])


def activated(logits: Floats, spec: SparseSpec) -> Floats:
    """A sparse vector's values, from a pooled pass's logits."""
    return np.log1p(np.log1p(logits) if spec.activation == "log1p_relu" else logits)
