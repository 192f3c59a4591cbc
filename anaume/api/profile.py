"""A profile: what `anaume learn` found out about one scanner. Users store these, so the format has a version."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1]
    model: str = ""
    edits: str = ""
