"""What every task's request shares: reading it from JSON, and the checks on its text."""

import re
import unicodedata
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from anaume import limits
from anaume.errors import InvalidRequest, LimitExceeded, UnreadableBody

SURROGATE = re.compile("[\ud800-\udfff]")


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a whole number, not true or false")
    return value


def check_text(text: str, name: str) -> None:
    """`name` is what the errors call it."""
    check_characters(text, name)
    if not text.strip():
        raise InvalidRequest(f"{name} is blank.")


def check_characters(text: str, name: str) -> None:
    if len(text) > limits.MAX_TEXT_CHARS:
        raise LimitExceeded(f"{name} has {len(text):,} characters; the limit is {limits.MAX_TEXT_CHARS:,}.")
    if lone := SURROGATE.search(text):
        raise InvalidRequest(f"{name} has a lone surrogate at character {lone.start()}; send whole characters.")
    if len(text) > limits.MAX_COMBINING_RUN:
        # Normalization sorts each run of combining marks in quadratic time.
        marks = "".join(c for c in set(text) if unicodedata.combining(unicodedata.normalize("NFKD", c)[0]))
        if marks and max(map(len, re.findall(f"[{marks}]+", text))) > limits.MAX_COMBINING_RUN:
            raise LimitExceeded(f"{name} has over {limits.MAX_COMBINING_RUN} combining marks in a row.")
    if (length := len(unicodedata.normalize("NFKC", text))) > limits.MAX_NORMALIZED_CHARS:
        raise LimitExceeded(
            f"{name} grows to {length:,} characters under NFKC; the limit is {limits.MAX_NORMALIZED_CHARS:,}."
        )


def _readable_text(text: Any) -> Any:
    if isinstance(text, str):
        check_text(text, "'text'")
    return text


def _top_k_limit(top_k: int) -> int:
    if top_k > limits.MAX_TOP_K:
        raise LimitExceeded(f"'top_k' is over the limit of {limits.MAX_TOP_K:,}.")
    return top_k


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Whole = Annotated[int, BeforeValidator(not_boolean)]
TopK = Annotated[
    int,
    Field(ge=1, json_schema_extra={"maximum": limits.MAX_TOP_K}),
    BeforeValidator(not_boolean),
    AfterValidator(_top_k_limit),
]
# The upper bounds keep sums and products finite. The log of an impossible event is minus infinity.
Logarithm = Annotated[float, Field(le=1e15), BeforeValidator(_number)]
Amount = Annotated[float, Field(ge=0, le=1e15), BeforeValidator(_number)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(None, max_length=256, description="`NAME` or `NAME:VERSION`.")

    @property
    def chars(self) -> int:
        """How much text it brings."""
        raise NotImplementedError


class TextRequest(Request):
    text: Annotated[str, BeforeValidator(_readable_text)] = Field(
        json_schema_extra={"minLength": 1, "maxLength": limits.MAX_TEXT_CHARS}
    )

    @property
    def chars(self) -> int:
        return len(self.text)


class TokenizeRequest(TextRequest):
    pass


R = TypeVar("R", bound=BaseModel)


def unique_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`: by itself, the JSON parser would silently keep the last."""
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise UnreadableBody(f"The field {name[:60]!r} occurs twice in one object; keep one.")
        fields[name] = value
    return fields


def plain_name(name: str) -> str:
    """The same for `mask_index`, `Mask Index` and `maskIndex`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def check_array_length(length: int) -> None:
    if length > limits.MAX_ARRAY_LENGTH:
        raise LimitExceeded(f"The array has {length:,} requests; the limit is {limits.MAX_ARRAY_LENGTH:,}.")


def parse_request(kind: type[R], value: object) -> R:
    """Validate decoded JSON, with errors in the caller's terms."""
    if not isinstance(value, dict):
        raise InvalidRequest('A request must be a JSON object, such as {"text": "空は[MASK]。"}.')
    for name in value:
        if name not in kind.model_fields:
            known = ", ".join(kind.model_fields)
            raise InvalidRequest(f"Unknown field {name[:60]!r}; the fields are {known}.")
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise InvalidRequest(_describe(error.errors()[0])) from None


def _describe(problem: ErrorDetails) -> str:
    field = problem["loc"][0]
    if field == "span":
        return "'span' must be two whole numbers, [start, end)."
    if problem["type"] == "missing":
        return f"'{field}' is required."
    entry = "".join(f" entry {index}" for index in problem["loc"][1:2] if isinstance(index, int))
    return f"'{field}'{entry} {re.sub('^(Value error,|Input|String) ', '', problem['msg'])}."
