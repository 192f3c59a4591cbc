"""Measures how large the vectors of `sparse` are, which decides the size and the speed of a search index."""

from collections.abc import Sequence
from typing import NamedTuple

from anaume.api.sparse import SparseAnswer
from anaume_eval.examples import Example
from anaume_eval.figures import Figure, Ratio
from anaume_eval.judges.base import Findings, Judge

_SHOWN = 8


class Vector(NamedTuple):
    output: str
    entries: int


class SparseJudge(Judge[Vector]):
    needs_answer, main = False, "entries"

    def tally(self, example: Example, answer: SparseAnswer) -> Vector:
        greatest = [token for _, token in sorted(zip(answer.values, answer.tokens, strict=True), reverse=True)[:_SHOWN]]
        return Vector(f"{len(answer.indices):,} entries: {', '.join(greatest)}", len(answer.indices))

    def findings(self, tallies: Sequence[Vector]) -> Findings:
        entries = [each.entries for each in tallies]
        return Findings(
            {
                "entries": Ratio("Entries per vector", ((count, 1) for count in entries), None, "number"),
                "most_entries": Figure("Most entries", max(entries), "count"),
                "empty_vectors": Figure("Empty vectors", entries.count(0), "count"),
            }
        )
