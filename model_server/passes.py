"""What a task asks of a model, and what it gets back. Both are part of the Task contract."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from model_server.backends.base import Ints, Scores


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of the model over one token sequence. Each mask gets the `top_k` best tokens, and the `named` ones."""

    ids: Ints
    masks: Sequence[int]
    top_k: int
    named: Sequence[int] = ()


Results = Mapping[Pass, list[Scores]]
"""For each pass, the scores at each of its masks."""
