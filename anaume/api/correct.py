"""The correct task's request and answer."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from anaume import limits
from anaume.api.profile import Profile, parse_profile
from anaume.api.requests import SURROGATE, Amount, TextRequest, check_characters, check_text
from anaume.errors import InvalidRequest, LimitExceeded

DEFAULT_THRESHOLD = 5


def _group_list(groups: Any) -> Any:
    if not isinstance(groups, list) or not groups or not all(isinstance(group, list) for group in groups):
        raise ValueError('must be a list of one or more groups, such as [["ー", "一"], ["以外", "意外"]]')
    if (count := sum(map(len, groups))) > limits.MAX_CONFUSIONS:
        raise LimitExceeded(f"'confusions' has {count:,} strings; the limit is {limits.MAX_CONFUSIONS:,}.")
    for index, group in enumerate(groups):
        if len(group) > limits.MAX_GROUP_SIZE:
            raise LimitExceeded(f"'confusions' group {index} is over the limit of {limits.MAX_GROUP_SIZE} strings.")
        for each in group:
            if not isinstance(each, str) or each.isspace() or SURROGATE.search(each):
                raise ValueError(f"group {index} must hold strings of whole characters, and none of spaces alone")
            if len(each) > limits.MAX_TARGET_CHARS:
                raise LimitExceeded(
                    f"'confusions' group {index} has a string over the limit of {limits.MAX_TARGET_CHARS} characters."
                )
        if len(set(group)) < 2:
            raise ValueError(f"group {index} needs two or more different strings")
    check_text("".join(each for group in groups for each in group), "'confusions'")
    return groups


def _protected(strings: Any) -> Any:
    if not isinstance(strings, list) or not all(isinstance(each, str) and each.strip() for each in strings):
        raise ValueError('must be a list of strings that are not blank, such as ["三和塗装"]')
    if len(strings) > limits.MAX_PROTECTED:
        raise LimitExceeded(f"'protect' has {len(strings):,} strings; the limit is {limits.MAX_PROTECTED:,}.")
    check_characters("".join(strings), "'protect'")
    return strings


def _profile(profile: Any) -> Any:
    return profile if profile is None else parse_profile(profile)


class CorrectRequest(TextRequest):
    """Repairs the mistakes that a scanner made in a Japanese text, or those that `confusions` lists."""

    task: Literal["correct"]
    confusions: Annotated[list[list[str]], BeforeValidator(_group_list)] | None = Field(
        None, description="Groups of strings that get mistaken for each other. Only those edits are then made."
    )
    protect: Annotated[list[str], BeforeValidator(_protected)] | None = Field(
        None, description="Strings that are never changed."
    )
    profile: Annotated[Profile | None, BeforeValidator(_profile)] = Field(
        None, description="The content of a file from `anaume learn`."
    )
    threshold: Amount = Field(DEFAULT_THRESHOLD, description="An edit is made if its gain is above this.")

    @model_validator(mode="after")
    def _has_one_source_of_edits(self) -> "CorrectRequest":
        if self.confusions and self.profile:
            raise InvalidRequest("Send 'confusions' or 'profile', not both: 'confusions' allows only its own edits.")
        return self


class Correction(BaseModel):
    start: int = Field(description="In the text as sent.")
    end: int = Field(description="Equal to `start` for an insertion.")
    original: str
    replacement: str = Field(description="Empty for a deletion.")
    gain: float = Field(description="How strong the evidence for it is.")


class CorrectAnswer(BaseModel):
    text: str = Field(description="The text with every correction made. All its other characters are as sent.")
    corrections: list[Correction] = Field(description="From left to right. They never overlap.")
    model: str
