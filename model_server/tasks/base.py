"""The Task contract. A task turns one request into passes of the model, and their scores into its answer."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel

from anaume.api.requests import Request
from model_server.model import Model
from model_server.passes import Pass, Results

# A task with a pass for each token yields about this many tokens at a time, so its memory does not grow with the text.
STEP_TOKENS = 8192


class Task(ABC):
    request_type: ClassVar[type[Request]]
    answer_type: ClassVar[type[BaseModel]]

    advice: str = ""
    """If a shorter text costs less: what else makes it cheaper, for the error that says it cannot finish in time."""

    tokens: int
    """How many tokens the model will read, in all the passes together. An estimate, if that depends on the scores."""
    token_cost: float = 1
    """How many times as long each of them takes as a fill's."""
    other_work: int = 0
    """Work that needs no pass, as the tokens that it counts for towards a request's limit."""
    window_part: float = 0
    """If it has a pass for each token: how much of its text each of them reads."""
    step_chars: int = 0
    """About how much text it tokenizes in one step of `run`."""
    answer_chars: int
    """About how long the answer will be, as JSON."""

    @property
    def held_tokens(self) -> int:
        """How many of its tokens can be in memory at once. These count towards a request's limit."""
        return self.tokens

    @abstractmethod
    def __init__(self, model: Model, request: Any, as_pipeline: bool) -> None:
        """Tokenizes the request and sets its cost, or raises InvalidRequest.

        `as_pipeline` says that the caller's dialect expects the behaviour of the `transformers` pipeline.
        """

    @staticmethod
    def chars_to_tokenize(request: Mapping[str, Any]) -> int:
        """About how much text `__init__` will tokenize for this request, which is not yet validated."""
        return sum(len(text) for name in ("text", "prefix") if isinstance(text := request.get(name), str))

    @abstractmethod
    def run(self) -> Generator[list[Pass], Results, BaseModel]:
        """Yields the passes that it needs next, is sent their results, and at last returns the answer."""


class StepwiseTask(Task):
    """A task with a pass or more for each token of its text, which it yields `STEP_TOKENS` at a time."""

    @property
    def held_tokens(self) -> int:
        return min(self.tokens, STEP_TOKENS)
