"""The first reading of a sentence: how much each token surprises the model, and what it would have put there."""

from bisect import bisect_right
from collections.abc import Generator
from dataclasses import dataclass

from model_server.backends.base import Scores
from model_server.passes import Pass, Results
from model_server.tasks.scoring import ScoredText

_OFFERS = 30
# Beyond this, a log-probability says more about the model than about the text.
MOST_SURPRISE = 20.0


@dataclass
class Look:
    scored: ScoredText
    scores: list[Scores]
    surprises: list[float]
    """Each token's log-probability, negated."""
    _ends: list[int]

    def token_at(self, place: int) -> int:
        return min(bisect_right(self._ends, place), len(self._ends) - 1)

    def surprise(self, token: int) -> float:
        return self.surprises[token] if 0 <= token < len(self.surprises) else 0


def look_at(scored: ScoredText, passes: int) -> Generator[list[Pass], Results, Look]:
    count = len(scored.pieces)
    hiding = [scored.hiding(range(first, count, passes), _OFFERS) for first in range(passes)]
    results = yield hiding
    scores = [results[hiding[token % passes]][token // passes] for token in range(count)]
    own = [each.named[token // passes] + scored.charge(token) for token, each in enumerate(scores)]
    surprises = [min(MOST_SURPRISE, -float(each)) for each in own]
    return Look(scored, scores, surprises, [piece.end for piece in scored.pieces])
