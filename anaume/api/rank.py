"""The rank task's request and answer."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, WithJsonSchema, model_validator

from anaume import limits
from anaume.api.requests import Amount, Logarithm, Request, check_characters
from anaume.api.score import Context, Method, Prefix
from anaume.errors import InvalidRequest, LimitExceeded


def _text_list(texts: Any) -> Any:
    if not isinstance(texts, list) or not texts:
        raise ValueError('must be a list of one or more strings, such as ["犬が走る。", "太が走る。"]')
    if len(texts) > limits.MAX_RANKED_TEXTS:
        raise LimitExceeded(f"'texts' has {len(texts):,} entries; the limit is {limits.MAX_RANKED_TEXTS:,}.")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"entry {index} must be a string")
    if (chars := sum(map(len, texts))) > limits.MAX_TEXT_CHARS:
        raise LimitExceeded(f"'texts' has {chars:,} characters in all; the limit is {limits.MAX_TEXT_CHARS:,}.")
    for index, text in enumerate(texts):
        check_characters(text, f"'texts' entry {index}")
    check_characters("\n".join(texts)[: limits.MAX_TEXT_CHARS], "'texts'")  # For their growth under NFKC together.
    return texts


class RankRequest(Request):
    """Orders texts, such as a recognizer's hypotheses, by how likely they are."""

    task: Literal["rank"]
    texts: Annotated[list[str], BeforeValidator(_text_list)] = Field(
        json_schema_extra={"minItems": 1, "maxItems": limits.MAX_RANKED_TEXTS}
    )
    priors: list[Logarithm] | None = Field(
        None, description='Your own score for each text, as a log. It may be `"-Infinity"`. By default, 0.'
    )
    weight: Amount = Field(1, description="How much the model counts beside the priors.")
    per_token: bool = Field(False, description="Divide each log-probability by its number of tokens first.")
    method: Method = "original"
    context: Context = None
    prefix: Prefix = None
    approximate: bool = Field(
        False, description="Score only where a text differs from the first one. Scores are then relative to that one."
    )

    @property
    def chars(self) -> int:
        return sum(map(len, self.texts))

    @model_validator(mode="after")
    def _one_prior_each(self) -> "RankRequest":
        if self.priors is not None and len(self.priors) != len(self.texts):
            raise InvalidRequest(
                f"'priors' has {len(self.priors):,} entries and 'texts' has {len(self.texts):,}; give one for each."
            )
        return self


# JSON has no infinity, so minus infinity travels as null.
Total = Annotated[
    float,
    BeforeValidator(lambda total: -math.inf if total is None else total),
    WithJsonSchema({"type": ["number", "null"]}),
]


class Ranked(BaseModel):
    index: int = Field(description="Its place in `texts`.")
    text: str
    log_probability: float = Field(
        description="As the score task gives it, if the model can read any of the text. "
        "With `approximate`, less that of the first text."
    )
    total: Total = Field(description="The prior, plus `weight` times the log-probability. Null for minus infinity.")
    unknown: bool | None = Field(default=None, description="True if it has characters that the model cannot read.")


class RankAnswer(BaseModel):
    ranking: list[Ranked] = Field(description="Best first. Equal totals keep their order.")
    model: str
