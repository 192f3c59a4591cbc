"""Writes Parquet. The user's columns keep their types, and the answer's fields nest as they do in JSON."""

import datetime
import re
import types
import typing
from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest
from typing import IO, Any

import pyarrow
import pyarrow.parquet
from pydantic import BaseModel

from anaume.api.tasks import ANSWERS
from anaume_batch.options import Options
from anaume_batch.readers.records import ExactFloat, Record, TypedCell
from anaume_batch.writers.base import Json, WholeFileWriter
from anaume_batch.writers.cells import as_text

# Writing a group takes several times its size in memory.
_ROW_GROUP_BYTES = 8 << 20
_TEXT, _WHOLE, _REAL = pyarrow.string(), pyarrow.int64(), pyarrow.float64()
_DAY, _MOMENT = pyarrow.date32(), pyarrow.timestamp("ms")
_SCALARS = {
    bool: pyarrow.bool_(),
    int: _WHOLE,
    float: _REAL,
    str: _TEXT,
    datetime.datetime: _MOMENT,
    datetime.date: _DAY,
}


class ParquetWriter(WholeFileWriter):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._fields = {field.name: field.type for field in _arrow_type(ANSWERS[options.task])}
        self._types: dict[str, set[Any]] = {}
        self._has_long_integers: set[str] = set()
        self._metadata: dict[str, Any] = {}

    def scan(self, records: Iterable[Record]) -> None:
        super().scan(records := list(records))
        for record in records:
            for name, value in record.fields.items():
                if record.arrow_row:
                    field = record.arrow_row[0].schema.field(name)
                    self._types.setdefault(name, set()).add(field.type)
                    self._metadata[name] = field.metadata  # It says what a type means, as for pandas's periods.
                elif (value := _typed(value)) is not None:
                    self._types.setdefault(name, set()).add(_type_of(value))
                if isinstance(value, int) and abs(value) > 2**53:
                    self._has_long_integers.add(name)

    def _answer_names(self) -> list[str]:
        return list(self._fields)

    def _answer_cells(self, record: Record, answer: Json) -> Json:
        return answer

    def _build(self, file: IO[bytes], parts: Iterable[list[tuple[Record, Json]]]) -> None:
        theirs = {name: self._column_type(name) for name in self._columns}
        ours = [(self._fields | {"line": _WHOLE}).get(name, _TEXT) for name in self._own_names()]
        metadata = [self._metadata.get(name) if self._types.get(name) == {theirs[name]} else None for name in theirs]
        described = zip_longest(self._names(), [*theirs.values(), *ours], metadata)
        schema = pyarrow.schema(pyarrow.field(as_text(name), kind, metadata=more) for name, kind, more in described)
        group, size = [], 0
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for part in parts:
                columns = [_column([record for record, _ in part], name, kind) for name, kind in theirs.items()]
                cells = zip(*(self._own_cells(*each) for each in part), strict=True)
                columns += [_array(each, kind) for each, kind in zip(cells, ours, strict=True)]
                group.append(pyarrow.record_batch(columns, schema=schema))
                if (size := size + group[-1].nbytes) >= _ROW_GROUP_BYTES:
                    writer.write_table(pyarrow.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pyarrow.Table.from_batches(group))

    def _column_type(self, name: str) -> Any:
        """Values of several types become text, which loses nothing."""
        found = self._types.get(name, set()) - {pyarrow.null()}
        if found == {_WHOLE, _REAL} and name not in self._has_long_integers:
            return _REAL
        if found == {_DAY, _MOMENT}:
            return _MOMENT if name not in self._metadata else _TEXT
        return found.pop() if len(found) == 1 else _TEXT


def _typed(value: object, kind: Any = None) -> object:
    """A workbook's cell as a number, a boolean or a date. A code with zeros in front, or a time, stays text."""
    if not isinstance(value, TypedCell):
        return value
    if not value.is_date:
        is_plain = isinstance(value.value, bool) or re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value)
        return value.value if is_plain and value.value is not None else value or None
    with suppress(ValueError):
        if "-" in value:
            moment = datetime.datetime.fromisoformat(value)
            return moment if ":" in value or kind == _MOMENT else moment.date()
    return value


def _type_of(value: object) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return _TEXT
    if isinstance(value, ExactFloat) and not value.fits_a_float:
        return _TEXT
    return next((kind for python, kind in _SCALARS.items() if isinstance(value, python)), _TEXT)


def _column(records: list[Record], name: str, kind: Any) -> Any:
    """A value from Parquet is copied as it is, since a trip through Python would round its nanoseconds."""
    if not any(record.arrow_row for record in records):
        return _array([record.fields.get(name) for record in records], kind)
    pieces = []
    for record in records:
        if record.arrow_row and name in record.fields and (column := record.arrow_row[0][name]).type == kind:
            pieces.append(column.slice(record.arrow_row[1], 1))
        else:
            pieces.append(_array([record.fields.get(name)], kind))
    return pyarrow.concat_arrays(pieces)


def _array(values: Iterable[object], kind: Any) -> Any:
    if kind != _TEXT:
        return pyarrow.array([_typed(each, kind) for each in values], kind)
    return pyarrow.array([None if each is None else as_text(each) for each in values], kind)


def _arrow_type(annotation: Any) -> Any:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union, typing.Annotated):
        return _arrow_type(inner[0])
    if origin is list:
        return pyarrow.list_(_arrow_type(inner[0]))
    if issubclass(annotation, BaseModel):
        return pyarrow.struct({name: _arrow_type(field.annotation) for name, field in annotation.model_fields.items()})
    return _SCALARS[annotation]
