"""The rank task: orders texts by their scores and the caller's priors."""

import math
from collections.abc import Generator, Mapping
from typing import Any

from anaume.api.rank import RankAnswer, Ranked, RankRequest
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.base import StepwiseTask, Task
from model_server.tasks.scoring import Prefix, ScoredText, advice_for, guess, read_groups
from model_server.tasks.variants import Variants
from model_server.text.unknown import part_unknown

# About how many characters of JSON an entry takes without its text.
_ENTRY_CHARS = 100


class RankTask(StepwiseTask):
    request_type, answer_type = RankRequest, RankAnswer

    def __init__(self, model: Model, request: RankRequest, as_pipeline: bool) -> None:
        self._model, self._request, prefix = model, request, Prefix.of(model, request.prefix)
        self._texts = {
            text: ScoredText(model, part_unknown(model.tokenizer, text).text, request.method, request.context, prefix)
            for text in dict.fromkeys(request.texts)
        }
        texts = list(self._texts.values())
        # A sum can be divided by its length only if it has all the tokens.
        self._variants = Variants(texts, is_whole=request.per_token) if request.approximate else None
        self._groups = (
            self._variants.groups
            if self._variants
            else {each: each.groups(range(len(each.pieces)), None) for each in texts}
        )
        self.tokens = sum(each.tokens_to_read(groups) for each, groups in self._groups.items())
        self.answer_chars, self.advice = request.chars + _ENTRY_CHARS * len(request.texts), advice_for(request)

    @staticmethod
    def chars_to_tokenize(request: Mapping[str, Any]) -> int:
        texts = texts if isinstance(texts := request.get("texts"), list) else []
        return Task.chars_to_tokenize(request) + sum(max(1, len(text)) for text in texts if isinstance(text, str))

    def run(self) -> Generator[list[Pass], Results, RankAnswer]:
        request, scores = self._request, (yield from read_groups(self._groups))
        read = {text: {index: float(at.named[0]) for index, at in each.items()} for text, each in scores.items()}
        sums = self._variants.sums(read) if self._variants else {text: _sum(text, each) for text, each in read.items()}
        counted = {each: value / max(1, each.length) if request.per_token else value for each, value in sums.items()}
        sums, counted = (self._as_reported(self._unreadable_last(each)) for each in (sums, counted))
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

    def _as_reported(self, values: Mapping[ScoredText, float]) -> dict[ScoredText, float]:
        """An approximate sum lacks the tokens that all the texts share, so only its distance from the first counts."""
        zero = next(iter(values.values())) if self._variants else 0
        return {each: value - zero for each, value in values.items()}


def _sum(text: ScoredText, read: Mapping[int, float]) -> float:
    return math.fsum(value + text.charge(index) for index, value in read.items())
