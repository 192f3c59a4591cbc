"""The bodies that belong to no task: tokens, `/info`, health, errors and management."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from anaume.errors import ApiError, InvalidRequest, UnknownModel
from anaume.logs import request_id


class Token(BaseModel):
    index: int = Field(description="The `mask_index` that hides this token.")
    token: str
    start: int
    end: int


class TokenizeAnswer(BaseModel):
    tokens: list[Token]


class DecodeRequest(BaseModel):
    """For the gateway, which has no tokenizer. The answer is a text for each list of ids."""

    model: str
    tokens: list[list[NonNegativeInt]]


class ModelInfo(BaseModel):
    name: str
    version: str
    source: str
    revision: str | None
    architecture: str
    target: str
    precision: str
    backend: str = Field(description="The runtime that is answering.")
    device: str
    fallback: str | None = Field(description="Why a Neuron bundle is running on the CPU, if it is.")
    threads: int
    max_tokens: int
    mask_token: str
    mecab_dictionary: str | None
    notice: str | None = Field(default=None, description="What you must do for this model to answer well.")
    verification: dict[str, float]


class StoredModel(BaseModel):
    name: str
    version: str
    path: str = Field(description="Its folder, in the store.")
    default: bool = Field(description="Whether its name alone means this version.")
    loaded: bool
    saved: bool | None = Field(default=None, description="After a switch: whether it will outlast a restart.")


class StoredModels(BaseModel):
    models: list[StoredModel]


class Info(BaseModel):
    version: str = Field(description="The model server's version of anaume.")
    models: list[ModelInfo] = Field(description="Those in memory; the default one is first.")
    available: list[str] = Field(default=[], description="Every `NAME:VERSION` that can be asked for.")
    defaults: list[str] = Field(default=[], description="Of those, the ones that their `NAME` alone means.")


class ManageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(min_length=1, max_length=1024, description="`NAME` or `NAME:VERSION`.")


class LoadRequest(ManageRequest):
    path: str | None = Field(None, min_length=1, max_length=4096, description="A folder other than `NAME/VERSION`.")


class Alive(BaseModel):
    Status: Literal["Healthy"]
    status: Literal["alive"] = Field(description="For KServe's client.")


class Ready(BaseModel):
    status: Literal["Healthy"]


class ErrorAnswer(BaseModel):
    error: str
    code: str
    request_id: str


def error_content(error: ApiError) -> dict[str, str]:
    return {"error": str(error), "code": error.code, "request_id": request_id.get()}


def status_of(item_code: str) -> int:
    """The status that an item's error would have had by itself."""
    return (UnknownModel if item_code == UnknownModel.code else InvalidRequest).status
