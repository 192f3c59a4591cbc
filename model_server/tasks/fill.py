"""The fill task: the best tokens for each blank, or the scores of the caller's own targets."""

import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

from anaume import limits
from anaume.api.fill import Candidate, Fill, FillAnswer, FillRequest, Mask
from anaume.errors import LimitExceeded
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks import beams
from model_server.tasks.base import Task
from model_server.tasks.targets import Choice
from model_server.tasks.whole_words import LONGEST_WORD, WINDOW_TOKENS, WordSearch
from model_server.tasks.windows import Window, windows_around
from model_server.text import blanks
from model_server.text.spacing import Filling, word_between, write_in
from model_server.text.spelling import Spellings, spell

# About how many characters of JSON a candidate takes without its sequence, and a word takes in a fill.
_CANDIDATE_CHARS, _WORD_CHARS = 100, 16
# Spelling a target in a blank is work too, even when it needs no pass of its own.
_TOKENS_PER_SPELLING = 16


class FillTask(Task):
    request_type, answer_type = FillRequest, FillAnswer

    def __init__(self, model: Model, request: FillRequest, as_pipeline: bool) -> None:
        self._model, self._request, self._as_pipeline = model, request, as_pipeline
        masked = (blanks.mask_words if request.whole_word else blanks.mask)(model.tokenizer, request)
        self._before_word = blanks.is_before_word(model.tokenizer, masked)
        self._spellings = self._spell(masked)
        longest = max((len(ids) for each in self._spellings for ids in each.ids.values()), default=1)
        width = model.manifest.max_tokens - 1 - longest
        if request.whole_word:
            width = min(WINDOW_TOKENS, model.manifest.max_tokens - 1 - LONGEST_WORD)
        self._truncated, self._windows = False, []
        for text in (each.apply(masked) for each in self._spellings) if self._spellings else [masked]:
            self._truncated |= len(text.pieces) > width
            self._windows += windows_around(text, len(request.text), width, model.tokenizer.spec)
        self._masks = [(window, position) for window in self._windows for position in window.blanks]
        self._choices = [Choice(*mask, each.ids) for mask, each in zip(self._masks, self._spellings, strict=False)]
        self._searches = [
            WordSearch(model, window, position, request.top_k, request.text[: window.blanks[position].start][-1:])
            for window, position in (self._masks if request.whole_word else ())
        ]
        self.tokens, self.answer_chars = self._size()
        self.other_work = _TOKENS_PER_SPELLING * sum(len(choice.spellings) for choice in self._choices)

    @staticmethod
    def chars_to_tokenize(request: Mapping[str, Any]) -> int:
        size, targets = Task.chars_to_tokenize(request), request.get("targets")
        return size + len(targets) * (size + limits.MAX_TARGET_CHARS) * 4 if isinstance(targets, list) else size

    def run(self) -> Generator[list[Pass], Results, FillAnswer]:
        if self._searches:
            return self._find_words()
        return self._choose() if self._choices else self._predict()

    def _spell(self, masked: blanks.Masked) -> list[Spellings]:
        if not (targets := dict.fromkeys(self._request.targets or ())):
            return []
        if len(targets) * len(masked.masks) > limits.MAX_TARGET_PAIRS:
            raise LimitExceeded(f"Targets times masks is over the limit of {limits.MAX_TARGET_PAIRS:,}.")
        spellings = [
            spell(self._model.tokenizer, self._request.text, masked, mask, targets, self._as_pipeline)
            for mask in range(len(masked.masks))
        ]
        most = self._model.manifest.max_tokens // 2
        for target in (target for each in spellings for target, ids in each.ids.items() if len(ids) > most):
            raise LimitExceeded(f"The target {target!r} has over {most} tokens, half of what the model reads.")
        return spellings

    def _size(self) -> tuple[int, int]:
        """The tokens that the model will read, and about how long the answer will be."""
        top_k = self._request.top_k
        chars = sum(window.end - window.start + _CANDIDATE_CHARS for window, _ in self._masks)
        if self._searches:
            tokens = sum(search.tokens for search in self._searches)
            return tokens, top_k * (chars + _CANDIDATE_CHARS * len(self._masks))
        if self._choices:
            targets = self._choices[0].spellings
            tokens = sum(choice.tokens for choice in self._choices)
            own_chars = _WORD_CHARS * max(map(len, targets)) * len(self._masks)
            return tokens, min(top_k, len(targets)) * (chars + own_chars)
        tokens = sum(len(window.ids) for window in self._windows)
        if self._request.joint:
            tokens += top_k * sum(len(window.ids) for window, _ in self._masks[1:])
            # The fills' sequences and words. The words also stand for the candidates that the beams hold meanwhile.
            chars += self._windows[-1].end - self._windows[0].start + _WORD_CHARS * top_k * len(self._masks)
        return tokens, top_k * chars

    def _predict(self) -> Generator[list[Pass], Results, FillAnswer]:
        passes = [Pass(window.ids, list(window.blanks), self._request.top_k) for window in self._windows]
        results = yield passes
        scores = [at_mask for each in passes for at_mask in results[each]]
        fills = None
        if self._request.joint:
            best = yield from beams.search(self._masks, scores[0], self._request.top_k)
            fills = [self._fill(beam) for beam in best]
        labels = self._model.tokenizer.labels
        candidates = (
            [
                Candidate(
                    score=math.exp(value),
                    token=token,
                    token_str=labels[token],
                    sequence=self._sequence([mask], [token]),
                )
                for token, value in beams.best(at_mask)
            ]
            for mask, at_mask in zip(self._masks, scores, strict=True)
        )
        return self._answer(candidates, fills)

    def _choose(self) -> Generator[list[Pass], Results, FillAnswer]:
        results = yield [each for choice in self._choices for each in choice.passes()]
        each_blank = zip(self._windows, self._spellings, self._choices, strict=True)
        return self._answer(self._targets(window, each, choice.ranked(results)) for window, each, choice in each_blank)

    def _find_words(self) -> Generator[list[Pass], Results, FillAnswer]:
        candidates = []
        for (window, position), search in zip(self._masks, self._searches, strict=True):
            found = yield from search.run()
            text, blank = self._request.text, window.blanks[position]
            left, right = text[window.start : blank.start], text[blank.end : window.end]
            shares = _shares([word.log_probability for word in found])
            candidates.append(
                [
                    Candidate(
                        score=math.exp(word.log_probability),
                        token=word.tokens[0],
                        token_str=word.characters,
                        sequence=word_between(left, word.characters, right),
                        tokens=list(word.tokens),
                        share=share,
                    )
                    for word, share in zip(found[: self._request.top_k], shares, strict=False)
                ]
            )
        return self._answer(candidates)

    def _targets(self, window: Window, spellings: Spellings, ranked: list[tuple[str, float]]) -> list[Candidate]:
        shares = _shares([value for _, value in ranked])
        text, blank = self._request.text, spellings.blank
        return [
            Candidate(
                score=math.exp(value),
                token=spellings.ids[target][0],
                token_str=self._label(target),
                sequence=text[window.start : blank.start] + spellings.words[target] + text[blank.end : window.end],
                tokens=list(spellings.ids[target]),
                share=share,
            )
            for (target, value), share in zip(ranked[: self._request.top_k], shares, strict=False)
        ]

    def _label(self, target: str) -> str:
        token = self._model.tokenizer.find_marked(target) if self._as_pipeline else None
        return target if token is None else self._model.tokenizer.labels[token]

    def _sequence(self, masks: Sequence[tuple[Window, int]], tokens: Sequence[int]) -> str:
        fillings = (
            Filling(token, window.blanks[position].start, window.blanks[position].end, self._before_word)
            for (window, position), token in zip(masks, tokens, strict=True)
        )
        return write_in(self._model.tokenizer, self._request.text, masks[0][0].start, masks[-1][0].end, fillings)

    def _fill(self, beam: beams.Beam) -> Fill:
        return Fill(
            words=[self._model.tokenizer.labels[token] for token in beam.tokens],
            tokens=list(beam.tokens),
            score=math.exp(beam.log_probability),
            sequence=self._sequence(self._masks, beam.tokens),
        )

    def _answer(self, candidates: Iterable[list[Candidate]], fills: list[Fill] | None = None) -> FillAnswer:
        masks = [
            Mask(start=window.blanks[position].start, end=window.blanks[position].end, candidates=each)
            for (window, position), each in zip(self._masks, candidates, strict=True)
        ]
        return FillAnswer(
            labels=[candidate.token_str for candidate in masks[0].candidates],
            masks=masks,
            model=str(self._model.id),
            truncated=self._truncated,
            fills=fills,
        )


def _shares(log_probabilities: Sequence[float]) -> list[float]:
    """Relative to the best, since a long candidate's own probability can underflow."""
    best = max(log_probabilities, default=0)
    parts = [math.exp(value - best) for value in log_probabilities]
    return [part / sum(parts) for part in parts]
