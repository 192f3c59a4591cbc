"""The correct task's request and answer."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from anaume import limits
from anaume.api.profile import Profile
from anaume.api.requests import SURROGATE, Amount, TextRequest, check_text
from anaume.errors import LimitExceeded


def _group_list(groups: Any) -> Any:
    if not isinstance(groups, list) or not groups or not all(isinstance(group, list) for group in groups):
        raise ValueError('must be a list of one or more groups, such as [["ー", "一"], ["以外", "意外"]]')
    if (count := sum(map(len, groups))) > limits.MAX_CONFUSIONS:
        raise LimitExceeded(f"'confusions' has {count:,} strings; the limit is {limits.MAX_CONFUSIONS:,}.")
    for index, group in enumerate(groups):
        if len(group) > limits.MAX_GROUP_SIZE:
            raise LimitExceeded(f"'confusions' group {index} is over the limit of {limits.MAX_GROUP_SIZE} strings.")
        for each in group:
            if not isinstance(each, str) or not each.strip() or SURROGATE.search(each):
                raise ValueError(f"group {index} must hold strings of whole characters, and no blank one")
            if len(each) > limits.MAX_TARGET_CHARS:
                raise LimitExceeded(
                    f"'confusions' group {index} has a string over the limit of {limits.MAX_TARGET_CHARS} characters."
                )
        if len(set(group)) < 2:
            raise ValueError(f"group {index} needs two or more different strings")
    check_text("".join(each for group in groups for each in group), "'confusions'")
    return groups


class CorrectRequest(TextRequest):
    """Repairs a text in which some strings have been mistaken for others."""

    task: Literal["correct"]
    confusions: Annotated[list[list[str]], BeforeValidator(_group_list)] | None = Field(
        None, description="Groups of strings that get mistaken for each other. By default, Japanese look-alikes."
    )
    protect: list[str] = Field([], description="Strings that are never changed.")
    profile: Profile | None = Field(None, description="The content of a file from `anaume learn`.")
    threshold: Amount = Field(5, description="A replacement is made if its gain is above this.")


class Correction(BaseModel):
    start: int = Field(description="In the text as sent.")
    end: int
    original: str
    replacement: str
    gain: float = Field(description="The rise in log-probability, scaled down if the text is still unlikely.")


class CorrectAnswer(BaseModel):
    text: str = Field(description="The text with every correction made. All its other characters are as sent.")
    corrections: list[Correction] = Field(description="From left to right. They never overlap.")
    model: str
