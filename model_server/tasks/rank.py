"""The rank task: orders texts by their scores and the caller's priors."""

import math
from collections.abc import Generator, Mapping
from typing import Any

from anaume.api.rank import RankAnswer, Ranked, RankRequest
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.base import StepwiseTask
from model_server.tasks.scoring import ScoredText, guess, in_steps

# About how many characters of JSON an entry takes without its text.
_ENTRY_CHARS = 100


class RankTask(StepwiseTask):
    request_type, answer_type = RankRequest, RankAnswer
    advice = "To rank more, set 'context' to a few dozen tokens."

    def __init__(self, model: Model, request: RankRequest, as_pipeline: bool) -> None:
        self._model, self._request = model, request
        self._texts = {
            text: ScoredText(model, text, request.method, request.context) for text in dict.fromkeys(request.texts)
        }
        self.tokens = sum(each.tokens_to_read for each in self._texts.values())
        self.answer_chars = request.chars + _ENTRY_CHARS * len(request.texts)

    @staticmethod
    def chars_to_tokenize(request: Mapping[str, Any]) -> int:
        texts = request.get("texts")
        return sum(max(1, len(text)) for text in texts if isinstance(text, str)) if isinstance(texts, list) else 0

    def run(self) -> Generator[list[Pass], Results, RankAnswer]:
        request, texts = self._request, self._texts.values()
        scores = yield from in_steps(
            ((each, index), each.hiding(index)) for each in texts for index in range(len(each.pieces))
        )
        sums = {
            each: math.fsum(each.log_probability(index, scores[each, index]) for index in range(len(each.pieces)))
            for each in texts
        }
        counted = {each: value / max(1, each.length) if request.per_token else value for each, value in sums.items()}
        sums, counted = self._unreadable_last(sums), self._unreadable_last(counted)
        ranking = [
            Ranked(
                index=index,
                text=text,
                log_probability=sums[each := self._texts[text]],
                total=(request.priors[index] if request.priors else 0) + request.weight * counted[each],
                unknown=any(each.unknown_chars) or bool(text.strip() and not each.is_readable) or None,
            )
            for index, text in enumerate(request.texts)
        ]
        return RankAnswer(ranking=sorted(ranking, key=lambda entry: -entry.total), model=str(self._model.id))

    def _unreadable_last(self, values: Mapping[ScoredText, float]) -> dict[ScoredText, float]:
        """A text with nothing to read would win by being short. It goes a guess below the worst that can be read."""
        highest = min((value for each, value in values.items() if each.is_readable), default=0) + guess(self._model)
        return {each: value if each.is_readable else min(value, highest) for each, value in values.items()}
