"""Every task's request and answer, by the name in a request's `task` field."""

from pydantic import BaseModel

from anaume.api.correct import CorrectAnswer, CorrectRequest
from anaume.api.fill import FillAnswer, FillRequest
from anaume.api.rank import RankAnswer, RankRequest
from anaume.api.requests import Request
from anaume.api.score import ScoreAnswer, ScoreRequest
from anaume.api.sparse import SparseAnswer, SparseRequest

REQUESTS: dict[str, type[Request]] = {
    "fill": FillRequest,
    "score": ScoreRequest,
    "rank": RankRequest,
    "correct": CorrectRequest,
    "sparse": SparseRequest,
}
ANSWERS: dict[str, type[BaseModel]] = {
    "fill": FillAnswer,
    "score": ScoreAnswer,
    "rank": RankAnswer,
    "correct": CorrectAnswer,
    "sparse": SparseAnswer,
}
Answer = FillAnswer | ScoreAnswer | RankAnswer | CorrectAnswer | SparseAnswer

RETURN_ERRORS = "return_errors"
"""The query parameter that asks for each bad item's error in an array, in place of its answer."""
RETURNING_ERRORS = f"invocations?{RETURN_ERRORS}=true"
