"""A value as the text of a table's cell."""

import json

from anaume_batch.readers.records import ExactFloat


def as_text(value: object) -> str:
    """No format can hold a lone surrogate, so that is written as JSON writes it."""
    text = "" if value is None else value if isinstance(value, str) else _as_json(value)
    return text.encode("utf-8", "backslashreplace").decode()


def _as_json(value: object) -> str:
    """Unlike `json.dumps`, this keeps the digits that a number was written with."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(name)}: {_as_json(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value.digits if isinstance(value, ExactFloat) else json.dumps(value, ensure_ascii=False)
