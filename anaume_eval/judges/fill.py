"""Judges `fill` by where the right word is among each blank's candidates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from anaume.api.fill import FillAnswer
from anaume.errors import InvalidRequest
from anaume_batch.readers.confusions import split_list
from anaume_eval.distance import plain
from anaume_eval.examples import Example
from anaume_eval.figures import Ratio
from anaume_eval.judges.base import Findings, Judge

_FEW = 5


class Filled(NamedTuple):
    output: str
    places: list[float]
    """For each blank, the right word's place from 1, or infinity."""
    top_k: int


class FillJudge(Judge[Filled]):
    main = "top_1"

    def changes(self, example: Example) -> dict[str, Any]:
        return {"top_k": max(_FEW, example.request.top_k)}

    def tally(self, example: Example, answer: FillAnswer) -> Filled:
        request, blanks = example.request, len(answer.masks)
        words = split_list(example.answer.strip()) if blanks > 1 else [example.answer]
        if len(words) != blanks:
            raise InvalidRequest(f"The text has {blanks} blanks, so its answer must list as many words, as 'one|two'.")

        def spelling(word: str) -> str:
            # An uncased model cannot write a capital, but the user's own targets may differ in nothing else.
            word = plain(word.removeprefix("##"))
            return word if request.targets else word.casefold()

        if request.targets and not set(map(spelling, words)) <= set(map(spelling, request.targets)):
            raise InvalidRequest("The answer is not one of the 'targets'.")
        offers = [
            [fill.words[index] for fill in answer.fills] if answer.fills else [c.token_str for c in mask.candidates]
            for index, mask in enumerate(answer.masks)
        ]
        places = [
            next((place for place, each in enumerate(offered, 1) if spelling(each) == spelling(word)), math.inf)
            for word, offered in zip(words, offers, strict=True)
        ]
        return Filled(" | ".join(", ".join(offered[:_FEW]) for offered in offers), places, request.top_k)

    def findings(self, tallies: Sequence[Filled]) -> Findings:
        def within(best: int) -> Ratio:
            terms = ((sum(place <= best for place in each.places), len(each.places)) for each in tallies)
            return Ratio("Answer is first" if best == 1 else f"Answer is in the best {best}", terms, "higher")

        return Findings({f"top_{best}": within(best) for best in sorted({1, _FEW, min(t.top_k for t in tallies)})})
