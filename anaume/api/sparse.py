"""The sparse task's request and answer."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from anaume.api.requests import TextRequest, not_boolean

LongText = Literal["pool", "keep_start", "keep_end", "refuse"]


class SparseRequest(TextRequest):
    """A text's sparse vector, for search."""

    task: Literal["sparse"]
    top_k: Annotated[int, Field(ge=1), BeforeValidator(not_boolean)] | None = Field(
        None, description="Keep only this many of the greatest values."
    )
    query: bool = Field(False, description="Use the model's query side, if it has one.")
    prompt_name: str | None = Field(
        None, max_length=256, description="Use this prompt of the model's in place of the usual one, or none if empty."
    )
    long_text: LongText = Field("pool", description="What to do if the model cannot read the whole text at once.")


class SparseAnswer(BaseModel):
    indices: list[int] = Field(description="Token ids, in rising order.")
    values: list[float]
    tokens: list[str] = Field(description="As the vocabulary writes them.")
    truncated: bool = Field(description="Whether the model could not read the whole text at once.")
    model: str
