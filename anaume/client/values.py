"""Turns a caller's values into JSON. It knows NumPy, pandas and Arrow by their methods, and imports none of them."""

import json
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from anaume.errors import InvalidRequest, ServiceError
from anaume.profile_file import read_profile


def request_of(task: str, item: object, options: Mapping[str, object]) -> dict[str, object]:
    """`item` is the request's text or texts, or its fields. A missing value counts as a field that was not given."""
    name = "texts" if task == "rank" else "text"
    try:
        item = _plain(item)
        given = {**_present(_plain(options)), **_present(item if isinstance(item, dict) else {name: item})}
    except RecursionError:
        raise invalid("A value contains itself, so it cannot be sent as JSON.") from None
    if name not in given:
        raise invalid(f"'{name}' is required, and it is missing, None or NaN.")
    if given.get("task", task) != task:
        raise invalid(f"This call is for the task {task!r}, not {given['task']!r}.")
    if task == "correct" and isinstance(path := given.get("profile"), str | os.PathLike):
        try:
            given["profile"] = read_profile(Path(path))
        except InvalidRequest as error:
            raise invalid(str(error)) from None
    # A service from before the other tasks refuses the field.
    return given if task in ("fill", "tokenize") else {"task": task, **given}


def encoded(request: Mapping[str, object]) -> bytes:
    try:
        # A lone surrogate goes as its JSON escape, for the service to name.
        return json.dumps(request, ensure_ascii=False, allow_nan=False).encode("utf-8", "backslashreplace")
    except (TypeError, ValueError) as error:
        raise invalid(f"The request cannot be sent as JSON: {error}.") from None


def items_of(requests: Any) -> tuple[Iterator[object], int | None]:
    """The items, and their number if it is known. A table's items are its rows, not its columns."""
    if isinstance(requests, str | bytes | Mapping):
        raise invalid(f"Give a list or another iterable of requests, not one {type(requests).__name__}.")
    for method in ("to_pylist", "to_dicts"):  # Arrow and Polars.
        if hasattr(type(requests), method):
            requests = getattr(requests, method)()
    if hasattr(type(requests), "iterrows"):
        requests = requests.to_dict("records")
    try:
        rows = iter(requests)
    except TypeError:
        raise invalid(f"Give a list or another iterable of requests, not {type(requests).__name__}.") from None
    return rows, len(requests) if hasattr(requests, "__len__") else None


def invalid(message: str) -> ServiceError:
    """What the service would answer, for a request that cannot even be sent."""
    return ServiceError(message, InvalidRequest.status, InvalidRequest.code)


def _present(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _plain(value: Any) -> Any:
    """With lists, dictionaries and None in place of each library's own kinds."""
    if isinstance(value, str | bytes):
        return value
    # A pandas Series is a table's row if its labels are field names, and otherwise a list.
    if isinstance(value, Mapping) or (hasattr(value, "keys") and {"text", "texts"} & set(value.keys())):
        return {name: _plain(each) for name, each in value.items()}
    for method in ("tolist", "as_py"):
        if hasattr(value, method):
            value = getattr(value, method)()
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, numbers.Real) and value != value):
        return None
    if isinstance(value, float) and value == -math.inf:  # It is a valid prior, and JSON has no such number.
        return "-Infinity"
    return [*map(_plain, value)] if isinstance(value, Iterable) and not isinstance(value, str | bytes) else value
