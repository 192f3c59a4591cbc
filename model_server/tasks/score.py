"""The score task: a text's pseudo-log-likelihood, and each token's part in it."""

import math
from collections.abc import Generator

from anaume.api.score import Alternative, ScoreAnswer, ScoredToken, ScoreRequest
from anaume.errors import InvalidRequest
from model_server.backends.base import Scores
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks import beams
from model_server.tasks.base import StepwiseTask
from model_server.tasks.scoring import GAP, Prefix, ScoredText, advice_for, read_groups
from model_server.text.unknown import part_unknown

# About how many characters of JSON a token and a candidate take.
_TOKEN_CHARS, _CANDIDATE_CHARS = 80, 70
# A float holds no higher power of e.
_GREATEST_POWER = 709


class ScoreTask(StepwiseTask):
    request_type, answer_type = ScoreRequest, ScoreAnswer

    def __init__(self, model: Model, request: ScoreRequest, as_pipeline: bool) -> None:
        self._model, self._request, self._parted = model, request, part_unknown(model.tokenizer, request.text)
        prefix = Prefix.of(model, request.prefix)
        self._text = ScoredText(model, self._parted.text, request.method, request.context, prefix)
        if not self._text.is_readable and not any(self._text.unknown_chars):  # Its score would be perfect.
            raise InvalidRequest("'text' has only characters that the model does not read.")
        self._groups = self._text.groups(range(len(self._text.pieces)), GAP if request.approximate else None)
        self.tokens, self.advice = self._text.tokens_to_read(self._groups), advice_for(request)
        if not (request.approximate or request.prefix):  # With either, the cost falls more slowly as the text shrinks.
            self.window_part = min(1, self.tokens / len(self._text.pieces) ** 2)
        self.answer_chars = len(self._text.pieces) * (_TOKEN_CHARS + (request.top_k or 0) * _CANDIDATE_CHARS)

    def run(self) -> Generator[list[Pass], Results, ScoreAnswer]:
        (scores,) = (yield from read_groups({self._text: self._groups}, self._request.top_k or 0)).values()
        tokens = [self._token(index, scores.pop(index)) for index in range(len(self._text.pieces))]
        total = math.fsum(token.log_probability for token in tokens)
        return ScoreAnswer(
            log_probability=total,
            perplexity=math.exp(min(-total / self._text.length, _GREATEST_POWER)),
            tokens=tokens,
            model=str(self._model.id),
            truncated=self._text.is_truncated(self._groups),
        )

    def _token(self, index: int, scores: Scores) -> ScoredToken:
        tokenizer, piece = self._model.tokenizer, self._parted.as_sent(self._text.pieces[index])
        candidates = [
            Alternative(score=math.exp(value), token=token, token_str=tokenizer.labels[token])
            for token, value in beams.best(scores)
        ]
        return ScoredToken(
            token=tokenizer.spelling(piece.id),
            start=piece.start,
            end=piece.end,
            log_probability=float(scores.named[0]) + self._text.charge(index),
            unknown=bool(self._text.unknown_chars[index]) or None,
            candidates=candidates or None,
        )
