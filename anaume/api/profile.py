"""A profile: what `anaume learn` found out about one scanner. Users store these, so the format has a version."""

import functools
import re
from typing import Annotated, Final, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from anaume.limits import MAX_PROFILE_CHARS

FORMAT_VERSION: Final = 1
START, END = "␂", "␃"
"""They stand for the two ends of a sentence in a rule's context."""
LONGEST_CONTEXT, LONGEST_EDIT = 4, 8

_CONTEXT, _EDIT = (f"([^\t\ud800-\udfff]{{0,{most}}})\t" for most in (LONGEST_CONTEXT, LONGEST_EDIT))
_RULE = re.compile(f"{_CONTEXT}{_EDIT}{_EDIT}{_CONTEXT}([0-9]{{1,9}})\t([0-9]{{1,9}})")


class Rule(NamedTuple):
    """Between `left` and `right`, the scanner wrote `read` `seen` times. Writing `true` there `helped` so often."""

    left: str
    read: str
    true: str
    right: str
    helped: int
    seen: int

    @property
    def line(self) -> str:
        return "\t".join(map(str, self))


@functools.lru_cache(8)  # Every request of a job brings the same profile.
def parse_rules(lines: str) -> list[Rule]:
    rules = []
    for number, line in enumerate(lines.split("\n") if lines else [], 1):
        match = _RULE.fullmatch(line)
        if not match or match[2] == match[3] or not match[1] + match[2] + match[4] or int(match[5]) > int(match[6]):
            raise ValueError(f"line {number} is not a rule")
        rules.append(Rule(match[1], match[2], match[3], match[4], int(match[5]), int(match[6])))
    return rules


def _checked(lines: str) -> str:
    parse_rules(lines)
    return lines


Weight = Annotated[float, Field(ge=-1000, le=1000)]


class Trust(BaseModel):
    """What each piece of evidence adds to the log-odds that an edit is right. The defaults suit few pairs."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    constant: Weight = 0
    model: Weight = 1
    model_with_rule: Weight = -0.2
    model_with_long_edit: Weight = -0.4
    model_before_reading: Weight = 0
    has_rule: Weight = 1
    best_rule: Weight = 0.4
    best_rule_helped: Weight = 0.5
    best_rule_context: Weight = 0
    narrowest_rule: Weight = 0
    widest_rule: Weight = 0
    rules_matched: Weight = 0
    often_wrong: Weight = 0
    often_misread: Weight = 0
    unlike_with_rule: Weight = 0
    unlike_often_misread: Weight = 0
    removed: Weight = 0
    added: Weight = 0
    long_edit: Weight = 0


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1]
    model: str = Field("", max_length=256, description="The model that `trust` was fitted with.")
    trust: Trust = Trust()
    # These are strings, so that an array of requests stays within the limit on JSON values.
    written: str = Field(
        "",
        max_length=MAX_PROFILE_CHARS,
        pattern=r"^(\S[0-9]{1,9} )*$",
        description="How often the scanner wrote each character: the character, the count, and a space.",
    )
    rules: Annotated[str, AfterValidator(_checked)] = Field(
        "",
        max_length=MAX_PROFILE_CHARS,
        description="A rule on each line, with tabs between its fields: left, read, true, right, helped and seen.",
    )


def parse_profile(content: object) -> Profile:
    """Raises a ValueError that completes a sentence about the profile."""
    if not isinstance(content, dict) or "format_version" not in content:
        raise ValueError("must be the JSON object that 'anaume learn' wrote, which has a format_version")
    if isinstance(version := content["format_version"], int) and version > FORMAT_VERSION:
        raise ValueError(f"has format_version {version!r:.20}, and this anaume reads {FORMAT_VERSION}; upgrade anaume")
    try:
        return Profile.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        raise ValueError(f"is damaged at {place[:60]!r}: {cause}") from None
