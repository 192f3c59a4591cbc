"""The sparse task: for each token of the vocabulary, its greatest weight anywhere in the text."""

from collections.abc import Generator
from itertools import chain

import numpy as np

from anaume.api.sparse import LongText, SparseAnswer, SparseRequest
from anaume.errors import InvalidRequest, LimitExceeded
from model_server.model import Model
from model_server.passes import Pass, Results, activated, greatest
from model_server.tasks.base import Task
from model_server.tasks.windows import overlapping_windows

# About how many characters of JSON an entry takes.
_ENTRY_CHARS = 26


class SparseTask(Task):
    request_type, answer_type = SparseRequest, SparseAnswer

    def __init__(self, model: Model, request: SparseRequest, as_pipeline: bool) -> None:
        if not (spec := model.manifest.sparse):
            raise InvalidRequest(
                f"The bundle of {model.id} cannot give sparse vectors. Trace it again. If it still cannot, its vectors "
                "do not hold in its precision: add '--precision fp32'."
            )
        self._model, self._spec, self._truncated, self.token_cost = model, spec, False, spec.token_cost
        self._top_k = request.top_k or spec.top_k or model.manifest.vocabulary_size
        if (name := request.prompt_name) and name not in spec.prompts:
            raise InvalidRequest(f"{model.id} has no prompt {name!r}; it has {', '.join(map(repr, spec.prompts))}.")
        prompt = spec.prompts.get(("query" if request.query else "document") if name is None else name, "")
        pieces = model.tokenizer.split(prompt + request.text)
        ids, in_prompt = [piece.id for piece in pieces], sum(piece.end <= len(prompt) for piece in pieces)
        self._table = model.query_weights if request.query else None
        windows = self._windows(ids, in_prompt if prompt else 0, request.long_text)
        self._looked_up, windows = ([], windows) if self._table is None else ([*chain(*windows)], [])
        enclosed = (np.array(model.tokenizer.spec.enclose(each), np.int64) for each in windows)
        self._passes = [Pass(each, (), self._top_k, is_pooled=True, token_cost=spec.token_cost) for each in enclosed]
        self.tokens, self.other_work = sum(len(each.ids) for each in self._passes), len(self._looked_up)
        self.answer_chars = _ENTRY_CHARS * min(self._top_k, spec.entries * len(windows) + self.other_work)

    def run(self) -> Generator[list[Pass], Results, SparseAnswer]:
        results = (yield self._passes) if self._passes else {}
        weights = np.zeros(self._model.manifest.vocabulary_size, np.float32)
        for (scores,) in map(results.__getitem__, self._passes):
            weights[scores.best_ids] = np.maximum(weights[scores.best_ids], activated(scores.best, self._spec))
        if self._table is not None:
            weights[self._looked_up] = self._table[self._looked_up]
        # Further digits are rounding errors, and would double the answer's size.
        ids = greatest(np.abs(weights := weights.round(6)), self._top_k)
        tokenizer = self._model.tokenizer
        return SparseAnswer(
            indices=ids.tolist(),
            values=weights[ids].astype(float).round(6).tolist(),
            # Some checkpoints round their output layer up, beyond the last token.
            tokens=[tokenizer.spelling(each) if each < len(tokenizer.labels) else f"<{each}>" for each in ids.tolist()],
            truncated=self._truncated,
            model=str(self._model.id),
        )

    def _windows(self, ids: list[int], in_prompt: int, long_text: LongText) -> list[list[int]]:
        most = self._model.manifest.max_tokens
        width = most - len(self._model.tokenizer.spec.enclose([])) if self._table is None else most
        self._truncated = len(ids) > width
        if self._truncated and long_text == "refuse":
            raise LimitExceeded(f"The text must have at most {most:,} tokens, and has {len(ids) + most - width:,}.")
        if not self._truncated or long_text != "pool":
            return [ids[-width:] if long_text == "keep_end" else ids[:width]]
        repeated = min(in_prompt, width // 2)
        return [ids[:repeated] + each for each in overlapping_windows(ids[repeated:], width - repeated)]
