"""Reads a file that `anaume learn` wrote."""

import json
from pathlib import Path
from typing import Any

from anaume import limits
from anaume.api.profile import parse_profile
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
    if len(content) > limits.MAX_BODY_BYTES:
        raise InvalidRequest(f"The profile {path} is over the limit of {limits.MAX_BODY_BYTES:,} bytes.")
    try:
        profile: dict[str, Any] = json.loads(content)
    except (ValueError, RecursionError):
        raise InvalidRequest(f"The profile {path} is not JSON. Give the file that 'anaume learn' wrote.") from None
    try:
        parse_profile(profile)
    except ValueError as error:
        raise InvalidRequest(f"The profile {path} {error}.") from None
    return profile
