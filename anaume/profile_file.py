"""Reads a file that `anaume learn` wrote."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from anaume import limits
from anaume.api.profile import Profile
from anaume.errors import InvalidRequest


def read_profile(path: Path) -> dict[str, Any]:
    """The content, as a request's `profile`."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_BODY_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InvalidRequest(
            f"Cannot read the profile {str(path)[:200]}: {getattr(error, 'strerror', error)}."
        ) from None
    try:
        profile: dict[str, Any] = json.loads(content)
        Profile.model_validate(profile)
        return profile
    except ValidationError as error:
        problem = error.errors()[0]
        fault = f"{problem['loc'][0]!r}: {problem['msg']}" if problem["loc"] else "it is not a JSON object"
    except (ValueError, RecursionError):
        fault = "it is too large" if len(content) > limits.MAX_BODY_BYTES else "it is not valid JSON"
    raise InvalidRequest(f"{path} is not a profile that this anaume can read ({fault}). 'anaume learn' writes one.")
