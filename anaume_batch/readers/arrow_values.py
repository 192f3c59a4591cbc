"""Turns a column of Parquet into JSON values. A value that Python's own types cannot hold becomes text."""

import datetime
import math
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy
import pyarrow
from pyarrow import types

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# About 28,000 years. Arrow writes a wrong date for a time that is much further from 1970.
_MAX_SECONDS = 9 * 10**11
_UNFIT = (OverflowError, ValueError, LookupError, pyarrow.ArrowException)


def json_values(column: Any) -> list[object]:
    with suppress(*_UNFIT):
        return _all_at_once(column)
    return [_one(column.slice(index, 1)) for index in range(len(column))]


def _all_at_once(column: Any) -> list[object]:
    if types.is_timestamp(column.type):  # As text, because Python's own types cannot hold nanoseconds.
        limit = _MAX_SECONDS * _UNITS_PER_SECOND[column.type.unit]
        if any(abs(count or 0) > limit for count in column.cast("int64").to_pylist()):
            raise OverflowError
        column = column.cast("string")
    elif column.type == pyarrow.time64("ns") and any((n or 0) % 1000 for n in column.cast("int64").to_pylist()):
        raise OverflowError  # Python would drop the nanoseconds.
    return [*map(_as_json, column.to_pylist())]


def _one(column: Any) -> object:
    """`column` has one value."""
    with suppress(*_UNFIT):
        return _all_at_once(column)[0]
    kind, value = column.type, column[0]
    if not value.is_valid:
        return None
    if isinstance(kind, pyarrow.BaseExtensionType):
        return _one(column.storage)
    if types.is_dictionary(kind):
        return _one(column.dictionary_decode())
    if types.is_struct(kind):
        return {field.name: _one(child) for field, child in zip(kind, column.flatten(), strict=True)}
    if types.is_map(kind):
        return [*map(list, zip(*map(json_values, value.values.flatten()), strict=True))]
    if types.is_nested(kind):
        return json_values(value.values)
    if types.is_date32(kind):
        return str(numpy.datetime64(value.value, "D"))
    if types.is_timestamp(kind):
        return str(numpy.datetime64(value.value, kind.unit)).replace("T", " ") + ("Z" if kind.tz else "")
    if types.is_time(kind):
        return column.cast("string")[0].as_py()
    if types.is_temporal(kind):
        return f"{value.value} {getattr(kind, 'unit', 'ms')}"
    return _as_json(value.as_buffer().to_pybytes())  # Text that is not valid UTF-8.


def _as_json(value: object) -> object:
    if isinstance(value, dict):
        return {name: _as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_json, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):  # Older programs store text without saying so.
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value if isinstance(value, str | int | float | None) else str(value)
