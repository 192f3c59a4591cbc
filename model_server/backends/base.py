"""The Backend contract. A backend runs a bundle's graph, and knows nothing of text, tasks or HTTP."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.manifest import Precision, Shape

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]


class Wanted(NamedTuple):
    """What is wanted at one masked position: the `top_k` best tokens, the `named` token ids, or both."""

    position: int
    """An index into the batch's `token_ids`."""
    top_k: int
    named: Sequence[int]


class Batch(NamedTuple):
    token_ids: Ints
    """Those of all the texts, one text after another, with no padding."""
    boundaries: Sequence[int]
    """Text `i` is `token_ids[boundaries[i] : boundaries[i + 1]]`."""
    wanted: Sequence[Wanted]
    """Empty in a batch for `pool`."""
    excluded: Ints
    """The tokens that are never among the best."""
    shape: Shape | None
    """For a backend with fixed shapes, the one to use. The texts fit it in the order given."""


class Scores(NamedTuple):
    """One masked position's log-probabilities, each of which is over the whole vocabulary."""

    best_ids: Ints
    best: Floats
    named: Floats


class Backend(Protocol):
    name: str
    device: str
    precision: Precision
    shapes: list[Shape]
    """The [rows, length] shapes that it was compiled for. Empty if it takes any."""
    concurrency: int
    """How many calls may be under way at once. That many calls in a row reach every replica."""
    spare: int
    """How many more calls it can take under a backlog. They raise throughput, but slow the calls under way."""

    def run(self, batch: Batch) -> list[Scores]:
        """The scores for each of `batch.wanted`."""

    def pool(self, batch: Batch) -> Floats:
        """Each token's greatest logit over all of each text's positions, as [texts, vocabulary]."""

    def close(self) -> None:
        """No call may be under way."""
