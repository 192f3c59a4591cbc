"""Reads a Parquet file as a table, a few rows at a time."""

import datetime
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import IO, Any
from urllib.parse import unquote

import pyarrow
import pyarrow.parquet

from anaume.api.requests import plain_name
from anaume.errors import InvalidRequest
from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.fields import request_fields
from anaume_batch.readers.records import Record, record_of
from anaume_batch.readers.tables import column_names

_ROWS_AT_ONCE, _BUFFER_BYTES = 256, 1 << 20
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ParquetTable:
    names: list[str]
    text_column: str
    partition: dict[str, str | None]
    """The last columns, which Spark and pandas keep in the names of folders, as in lang=ja/."""

    def records(self, file: IO[bytes], name: str) -> Iterator[Record]:
        number = 0
        with _opened(file, name) as table:
            for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                # Categories become their values, because each file may have others.
                own = [
                    each.dictionary_decode() if pyarrow.types.is_dictionary(each.type) else each
                    for each in batch.columns
                ]
                named = [pyarrow.array([value] * len(batch), "string") for value in self.partition.values()]
                batch = pyarrow.record_batch([*own, *named], self.names)
                # Python's own types cannot hold nanoseconds.
                columns = [
                    each.cast("string") if pyarrow.types.is_timestamp(each.type) else each for each in batch.columns
                ]
                for index, row in enumerate(zip(*(each.to_pylist() for each in columns), strict=True)):
                    number += 1
                    record = record_of(number, dict(zip(self.names, map(_as_json, row), strict=True)))
                    yield record._replace(text_column=self.text_column, arrow_row=(batch, index))


def find_table(file: IO[bytes], name: str, member: str | None, options: Options) -> ParquetTable:
    with _opened(file, name) as table:
        own = table.schema_arrow.names
    levels = (map(unquote, level.split("=", 1)) for level in (member or "").split("/")[:-1] if "=" in level)
    partition = {key: None if value == _NO_PARTITION else value for key, value in levels if key not in own}
    names = column_names([*own, *partition])
    known = {str(position): each for position, each in enumerate(names, 1)} | {plain_name(each): each for each in names}
    if not (column := known.get(plain_name(options.text_column))):
        raise BatchError(
            f"{name} has no column {options.text_column!r}; its columns are {names[:50]}. Give --text-column the name "
            "or the position of the text's column."
        )
    try:
        request_fields(names, column, options, options.has_store)
    except InvalidRequest as error:
        raise BatchError(f"{name}: {error}") from None
    return ParquetTable(names, column, partition)


@contextmanager
def _opened(file: IO[bytes], name: str) -> Iterator[Any]:
    try:
        # In nanoseconds, Spark's timestamps would overflow at a date such as 9999-12-31.
        with pyarrow.parquet.ParquetFile(
            file, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as table:
            yield table
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise BatchError(f"{name} cannot be read as Parquet: {str(error).rstrip('.')}.") from None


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
