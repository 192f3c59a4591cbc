"""The score task's request and answer."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from anaume import limits
from anaume.api.requests import TextRequest, TopK, check_characters, not_boolean


def _checked_prefix(prefix: Any) -> Any:
    if isinstance(prefix, str):
        check_characters(prefix, "'prefix'")
    return prefix


Method = Annotated[
    Literal["original", "word-l2r"],
    Field(description="`original` hides one token at a time. `word-l2r` also hides the later tokens of its word."),
]
Context = Annotated[
    Annotated[int, Field(ge=1), BeforeValidator(not_boolean)] | None,
    Field(description="How many tokens are read on each side of a hidden token. By default, all that fit."),
]
Prefix = Annotated[
    Annotated[str, BeforeValidator(_checked_prefix), Field(json_schema_extra={"maxLength": limits.MAX_TEXT_CHARS})]
    | None,
    Field(description="Text that the model reads first, and that is not scored, such as a dialogue's previous turn."),
]


class ScoreRequest(TextRequest):
    """How likely a text is, and each of its tokens."""

    task: Literal["score"]
    method: Method = "original"
    context: Context = None
    prefix: Prefix = None
    approximate: bool = Field(False, description="Hide several distant tokens in each pass, for a linear cost.")
    top_k: TopK | None = Field(None, description="Add this many `candidates` to each token.")


class Alternative(BaseModel):
    score: float = Field(description="The probability, over the whole vocabulary.")
    token: int
    token_str: str


class ScoredToken(BaseModel):
    token: str = Field(description="As the vocabulary writes it.")
    start: int
    end: int
    log_probability: float = Field(description="The natural log of its probability while it is hidden.")
    unknown: bool | None = Field(
        default=None, description="True if it stands for characters that the model cannot read."
    )
    candidates: list[Alternative] | None = Field(default=None, description="With `top_k`: the best in its place.")


class ScoreAnswer(BaseModel):
    log_probability: float = Field(description="The sum over the tokens: the pseudo-log-likelihood.")
    perplexity: float = Field(description="`exp(-log_probability / tokens)`. Lower is more natural.")
    tokens: list[ScoredToken]
    model: str
    truncated: bool = Field(description="Whether the model read only a window around some of the tokens.")
