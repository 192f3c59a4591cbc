"""Chooses which of the waiting passes make the next batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from anaume.bundle.manifest import Shape
from model_server.backends.base import Batch, Ints, Wanted
from model_server.backends.rows import first_fit
from model_server.passes import Pass

_WELL_FILLED = 0.85


@dataclass(frozen=True)
class Packed:
    passes: list[Pass]
    shape: Shape | None

    @property
    def tokens(self) -> int:
        return sum(len(each.ids) for each in self.passes)

    @property
    def cost(self) -> int:
        return sum(each.cost for each in self.passes)

    def batch(self, excluded: Sequence[int] | Ints = ()) -> Batch:
        boundaries = [0, *accumulate(len(each.ids) for each in self.passes)]
        wanted = [
            Wanted(start + mask, each.top_k, each.named)
            for start, each in zip(boundaries, self.passes, strict=False)
            for mask in each.masks
        ]
        token_ids = np.concatenate([each.ids for each in self.passes])
        return Batch(token_ids, boundaries, wanted, np.asarray(excluded, np.int64), self.shape)


class Packer:
    def __init__(self, shapes: Sequence[Shape], budget: int) -> None:
        """A batch must fit one of `shapes`. If there are none, it has up to `budget` tokens."""
        self._shapes = sorted(shapes, key=lambda shape: (shape[0] * shape[1], shape[1]))
        self.capacity = max((rows * length for rows, length in shapes), default=budget)

    def fill_ratio(self, packed: Packed) -> float:
        return min(1, packed.tokens / (packed.shape[0] * packed.shape[1] if packed.shape else self.capacity))

    def pack(self, waiting: Sequence[Pass]) -> Packed:
        """A batch with the first pass, so that none starves, and as many of the rest of its kind as fit."""
        waiting = [each for each in waiting if each.is_pooled == waiting[0].is_pooled]
        if not self._shapes:
            return Packed(_fitting(waiting, 1, max(self.capacity, len(waiting[0].ids))), None)
        shapes = [shape for shape in self._shapes if shape[1] >= len(waiting[0].ids)]
        return max((Packed(_fitting(waiting, *shape), shape) for shape in shapes), key=self._merit)

    def pack_all(self, passes: Sequence[Pass]) -> Iterator[Packed]:
        while passes:
            yield (packed := self.pack(passes))
            taken = set(packed.passes)
            passes = [each for each in passes if each not in taken]

    def _merit(self, packed: Packed) -> tuple[float, int]:
        """The best shape is the well filled one that takes the most tokens. If none is well filled, the fullest."""
        return min(self.fill_ratio(packed), _WELL_FILLED), packed.tokens


def _fitting(passes: Sequence[Pass], rows: int, length: int) -> list[Pass]:
    results = [len(each.masks) + each.is_pooled for each in passes]
    placed = first_fit([len(each.ids) for each in passes], rows, length, results)
    return [passes[index] for row in placed for index in row]
