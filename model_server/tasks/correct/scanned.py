"""Searches a whole text for scanning errors, a few sentences at a time."""

from collections import deque
from collections.abc import Generator
from functools import partial

from anaume.api.correct import DEFAULT_THRESHOLD
from anaume.api.profile import Profile
from anaume.limits import CORRECT_TOKENS_PER_CHAR
from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.base import STEP_TOKENS
from model_server.tasks.correct.edits import Edit, Protection
from model_server.tasks.correct.rules import rules_of
from model_server.tasks.correct.search import SAFE_LOG_ODDS, Effort, Search, together
from model_server.tasks.correct.sentences import Sentence, sentences
from model_server.tasks.correct.weights import built_in
from model_server.text.cleaned import Cleaned

# An edit with safe log-odds has the default threshold as its gain, and each unit more adds this much.
_GAIN_PER_UNIT = 2
# Proposing edits for a character takes as long as tokenizing this many.
_WORK_PER_CHAR = 200
# A model's first correction indexes its vocabulary, which must not hold up the event loop.
_LEAST_WORK = 2_000
# Even a bad scan has no more than one correction in this many characters.
_CHARS_PER_CORRECTION = 10


def gain(log_odds: float) -> float:
    return DEFAULT_THRESHOLD + _GAIN_PER_UNIT * (log_odds - SAFE_LOG_ODDS)


class ScanSearch:
    def __init__(
        self, model: Model, cleaned: Cleaned, profile: Profile | None, protection: Protection, threshold: float
    ) -> None:
        self._protection, self._threshold = protection, threshold
        rules = rules_of(profile) if profile else None
        self._waiting = deque(
            (each, Search(model, each.text, rules, _effort(each))) for each in sentences(cleaned, model)
        )
        self.tokens = sum(search.tokens for _, search in self._waiting)
        self.step_chars = _LEAST_WORK + _WORK_PER_CHAR * min(len(cleaned.text), STEP_TOKENS // CORRECT_TOKENS_PER_CHAR)
        self.most_corrections = self.most_added = len(cleaned.text) // _CHARS_PER_CORRECTION

    def run(self) -> Generator[list[Pass], Results, dict[Edit, float]]:
        gains: dict[Edit, float] = {}
        done = -1
        while some := self._next_sentences():
            yield from together([search.run(built_in(), partial(self._allows, each)) for each, search in some])
            for sentence, search in some:
                for edit, log_odds in sorted(search.verdicts().items()):
                    # The parts of a long sentence overlap, so two of them can cure one error.
                    if gain(log_odds) > self._threshold and (edit := edit.moved(sentence.start)).start >= done:
                        gains[edit], done = gain(log_odds), edit.end
        return gains

    def _next_sentences(self) -> list[tuple[Sentence, Search]]:
        some, tokens = [], 0
        while self._waiting and tokens < STEP_TOKENS:
            some.append(self._waiting.popleft())
            tokens += some[-1][1].tokens
        return some

    def _allows(self, sentence: Sentence, edit: Edit) -> bool:
        return edit.start in sentence.own and self._protection.allows(edit.moved(sentence.start))


def _effort(sentence: Sentence) -> Effort:
    """The characters that it has only as context earn it no tokens."""
    own = sentence.text[sentence.own.start : sentence.own.stop]
    return Effort(CORRECT_TOKENS_PER_CHAR * len(own) / len(sentence.text))
