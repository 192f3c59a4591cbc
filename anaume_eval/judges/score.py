"""Judges `score` by how likely the model finds the texts."""

from collections.abc import Sequence
from typing import NamedTuple

from anaume.api.score import ScoreAnswer
from anaume_eval.distance import plain
from anaume_eval.examples import Example
from anaume_eval.figures import Figure, Ratio
from anaume_eval.judges.base import Findings, Judge


class Scored(NamedTuple):
    output: str
    surprise: float
    """The negative log-probability. It includes the task's charge for each unknown character."""
    characters: int
    unknown_characters: int
    tokens: int
    split: int
    """A hash of where its tokens start."""


class ScoreJudge(Judge[Scored]):
    needs_answer, main = False, "perplexity"

    def tally(self, example: Example, answer: ScoreAnswer) -> Scored:
        text, tokens = example.request.text, answer.tokens
        unknown = sum(len(plain(text[each.start : each.end])) for each in tokens if each.unknown)
        output, split = f"log-probability {answer.log_probability:,.1f}", hash(tuple(each.start for each in tokens))
        return Scored(output, -answer.log_probability, len(plain(text)), unknown, len(tokens), split)

    def findings(self, tallies: Sequence[Scored]) -> Findings:
        surprise = [(each.surprise, each.characters) for each in tallies]
        characters, tokens = sum(each.characters for each in tallies), sum(each.tokens for each in tallies)
        unknown = [(each.unknown_characters, each.characters) for each in tallies]
        return Findings(
            {
                "perplexity": Ratio("Perplexity per character", surprise, "lower", "number", is_exponent=True),
                "characters_per_token": Figure("Characters per token", characters / tokens),
                "unknown_characters": Ratio("Unknown characters", unknown, "lower"),
            }
        )

    def why_not_comparable(self, baseline: Sequence[Scored], other: Sequence[Scored]) -> str | None:
        """Dividing by characters is not enough: each token is guessed from all the rest, even of its own word."""
        if not (count := sum(one.split != two.split for one, two in zip(baseline, other, strict=True))):
            return None
        return (
            f"They split {count:,} of the {len(other):,} texts into different tokens, and smaller tokens are easier to "
            "guess, so their perplexities are not comparable. Compare them with --task fill or --task rank instead, "
            "on records that have the right result in a column named 'answer'."
        )
