"""Runs the searches of `correct` on a model directly, to keep the evidence that an answer leaves out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from anaume_learn.pairs import Pair
from model_server.model import Model
from model_server.tasks.correct.search import Search, together
from model_server.tasks.correct.weights import Network

_AT_ONCE = 32


def searched(
    model: Model, searches: Iterable[tuple[Pair, Search]], networks: Sequence[Network]
) -> Iterator[tuple[Pair, Search]]:
    """Yields each when it is done."""
    remaining = iter(searches)
    while some := list(islice(remaining, _AT_ONCE)):
        steps = together([search.run(networks, pair.protection.allows) for pair, search in some])
        with suppress(StopIteration):
            passes = next(steps)
            while True:
                batches = model.packer.pack_all(passes)
                passes = steps.send({each: scores for packed in batches for each, scores in model.run(packed).items()})
        yield from some
