"""One request as the passes of the model that it needs, and those passes' results as its answer."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic_core import to_json

from anaume.api import Candidate, FillAnswer, FillRequest, Mask
from model_server.model import Model
from model_server.packing import Item
from model_server.ranking import Ranking
from model_server.text import blanks
from model_server.text.tokenizer import Piece

# About what a candidate's field names, score and token take in JSON.
_CANDIDATE_CHARS = 100


@dataclass(frozen=True)
class _Window:
    """The part of the text that the model reads in one pass."""

    item: Item
    start: int
    end: int
    blanks: list[Piece]


class Question:
    def __init__(self, model: Model, request: FillRequest) -> None:
        self.model, self._request = model, request
        self.key = model.identity + hashlib.blake2b(to_json(request, exclude={"model"}), digest_size=16).digest()
        masked = blanks.mask(model.tokenizer, request)
        pieces, spec = masked.pieces, model.tokenizer.spec
        width = model.manifest.max_tokens - 2
        self._truncated = len(pieces) > width
        masks_by_first: dict[int, list[int]] = {}
        for index in masked.masks:
            first = max(0, min(index - width // 2, len(pieces) - width))
            masks_by_first.setdefault(first, []).append(index)
        self._windows = []
        for first, masks in masks_by_first.items():
            seen = pieces[first : first + width]
            ids = np.array([spec.start_id, *(piece.id for piece in seen), spec.end_id], np.int64)
            self._windows.append(
                _Window(
                    Item(ids, [index - first + 1 for index in masks], request.top_k),
                    start=seen[0].start if first else 0,
                    end=seen[-1].end if first + width < len(pieces) else len(request.text),
                    blanks=[pieces[index] for index in masks],
                )
            )
        self.items = [window.item for window in self._windows]
        self.tokens = sum(len(item.ids) for item in self.items)
        self.answer_chars = request.top_k * sum(
            len(window.blanks) * (window.end - window.start + _CANDIDATE_CHARS) for window in self._windows
        )

    def answer(self, results: Mapping[Item, list[Ranking]]) -> bytes:
        """As JSON, which is a small part of the size of the objects."""
        masks = [
            self._mask(window, blank, ranking)
            for window in self._windows
            for blank, ranking in zip(window.blanks, results[window.item], strict=True)
        ]
        answer = FillAnswer(
            labels=[candidate.token_str for candidate in masks[0].candidates],
            masks=masks,
            model=self.model.manifest.label,
            truncated=self._truncated,
        )
        return to_json(answer)

    def _mask(self, window: _Window, blank: Piece, ranking: Ranking) -> Mask:
        text, labels = self._request.text, self.model.tokenizer.labels
        before, after = text[window.start : blank.start], text[blank.end : window.end]
        candidates = [
            Candidate(
                score=math.exp(log_probability),
                token=token,
                token_str=labels[token],
                sequence=before + self.model.tokenizer.written(token) + after,
            )
            for token, log_probability in zip(*ranking, strict=True)
        ]
        return Mask(start=blank.start, end=blank.end, candidates=candidates)
