"""The correct task. It judges a cleaned view of the text, and makes its edits in the text as sent."""

from collections.abc import Generator, Mapping
from typing import Any

from anaume.api.correct import CorrectAnswer, Correction, CorrectRequest
from anaume.pieces import corrected
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.base import StepwiseTask
from model_server.tasks.correct.edits import Protection
from model_server.tasks.correct.listed import ListedSearch
from model_server.tasks.correct.scanned import ScanSearch
from model_server.text.cleaned import Cleaned

# About how many characters of JSON a correction takes.
_CORRECTION_CHARS = 80
# Cleaning a text and cutting it up take about as long as tokenizing it this many times.
_CLEANING = 4
# Reading a profile's rules is this many times cheaper than tokenizing them.
_RULES_DISCOUNT = 8


class CorrectTask(StepwiseTask):
    request_type, answer_type = CorrectRequest, CorrectAnswer

    def __init__(self, model: Model, request: CorrectRequest, as_pipeline: bool) -> None:
        self._model, groups = model, request.confusions or []
        # A group may be about the very spellings that cleaning would hide, such as half-width ones.
        kept = {character for group in groups for each in group for character in each}
        self._cleaned = cleaned = Cleaned(request.text, kept)
        protected = [Cleaned(each, kept).text for each in request.protect or []]
        protection = Protection(cleaned, protected, keeps_literals=not groups)
        self._search: ListedSearch | ScanSearch
        if groups:
            self._search = ListedSearch(model, cleaned.text, groups, protection, request.threshold)
        else:
            self._search = ScanSearch(model, cleaned, request.profile, protection, request.threshold)
        self.advice = "To correct more, send fewer 'confusions'." if groups else "Split it, as the client does."
        self.tokens, self.step_chars = self._search.tokens, self._search.step_chars
        corrections = _CORRECTION_CHARS * self._search.most_corrections + 2 * self._search.most_added
        self.answer_chars = len(request.text) + corrections

    @staticmethod
    def chars_to_tokenize(request: Mapping[str, Any]) -> int:
        text = StepwiseTask.chars_to_tokenize(request)
        groups, protect, profile = map(request.get, ("confusions", "protect", "profile"))
        rules = profile.get("rules") if isinstance(profile, dict) else None
        protected = sum(len(each) for each in protect if isinstance(each, str)) if isinstance(protect, list) else 0
        listed = ListedSearch.chars_to_tokenize(text, groups) if isinstance(groups, list) else 0
        return (
            _CLEANING * (text + protected) + listed + (len(rules) // _RULES_DISCOUNT if isinstance(rules, str) else 0)
        )

    def run(self) -> Generator[list[Pass], Results, CorrectAnswer]:
        gains, sent = (yield from self._search.run()), self._cleaned.sent
        matches_width = isinstance(self._search, ScanSearch)  # A listed replacement is written as it was listed.
        made = {self._cleaned.as_sent(*edit[:3], matches_width): gains[edit] for edit in sorted(gains)}
        corrections = [
            Correction(start=start, end=end, original=sent[start:end], replacement=replacement, gain=gain)
            for (start, end, replacement), gain in made.items()
        ]
        return CorrectAnswer(text=corrected(sent, corrections), corrections=corrections, model=str(self._model.id))
