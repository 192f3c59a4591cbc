"""Reads a Parquet file as a table, a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any
from urllib.parse import unquote

import pyarrow
import pyarrow.parquet

from anaume.api.requests import plain_name
from anaume.errors import InvalidRequest
from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.arrow_values import json_values
from anaume_batch.readers.fields import request_fields
from anaume_batch.readers.records import Record, record_of, unreadable
from anaume_batch.readers.tables import column_names

_BATCH_ROWS, _BATCH_BYTES, _PIECE_BYTES, _BUFFER_BYTES = 256, 1 << 20, 32 << 20, 1 << 20
# Room for a picture or a recording. A row takes several times its size on its way to the output.
_MAX_ROW_BYTES = 64 << 20
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = "__index_level_0__"


@dataclass(frozen=True)
class ParquetTable:
    names: list[str]
    text_column: str
    index: range | None
    """The column after the file's own. pandas stores an index of evenly spaced numbers in the metadata alone."""
    partition: dict[str, str | None]
    """The last columns, which Spark and pandas keep in the names of folders, as in lang=ja/."""

    def records(self, file: IO[bytes], name: str) -> Iterator[Record]:
        number = 0
        with _opened(file, name) as table:
            for own in _batches(table):
                if own is None:
                    number += 1
                    yield unreadable(
                        number, "", f"The row has over {_MAX_ROW_BYTES:,} bytes, so it is not copied here."
                    )
                    continue
                more = [pyarrow.array([value] * len(own), "string") for value in self.partition.values()]
                if self.index is not None:
                    more.insert(0, pyarrow.array(self.index[number : number + len(own)], "int64"))
                fields = [*own.schema, *(pyarrow.field("", each.type) for each in more)]
                schema = pyarrow.schema(each.with_name(new) for each, new in zip(fields, self.names, strict=True))
                batch = pyarrow.record_batch([*own.columns, *more], schema=schema)
                for index, row in enumerate(zip(*map(json_values, batch.columns), strict=True)):
                    number += 1
                    record = record_of(number, dict(zip(self.names, row, strict=True)))
                    yield record._replace(text_column=self.text_column, arrow_row=(batch, index))

    @property
    def has_unnamed_index(self) -> bool:
        return _UNNAMED_INDEX in self.names


def find_table(
    file: IO[bytes], name: str, member: str | None, options: Options, with_default_index: bool = False
) -> ParquetTable:
    """An index that has no name and only counts the rows from 0 is no data, unless `with_default_index`."""
    with _opened(file, name) as table:
        own, (label, index) = table.schema_arrow.names, _range_index(table)
    if index is not None and (label is not None or with_default_index or index != range(len(index))):
        own.append(_UNNAMED_INDEX if label is None or label in own else label)
    else:
        index = None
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
    return ParquetTable(names, column, index, partition)


def _range_index(table: Any) -> tuple[str | None, range | None]:
    with suppress(ValueError, LookupError, TypeError, OverflowError):  # Then pandas wrote no range.
        (stored,) = table.schema_arrow.pandas_metadata["index_columns"]
        index = range(stored["start"], stored["stop"], stored["step"])
        # A program that filters or splits a table can leave the metadata of the whole. pandas then ignores it too.
        if len(index) == table.metadata.num_rows:
            return None if stored["name"] is None else str(stored["name"]), index
    return None, None


def _batches(table: Any) -> Iterator[Any]:
    """Yields None for a row that is too large."""
    pieces: list[Any] = []
    size = rows = 0
    for piece in chain.from_iterable(_pieces(table, group) for group in range(table.num_row_groups)):
        piece_size = piece.get_total_buffer_size()
        if pieces and (size + piece_size > _BATCH_BYTES or rows >= _BATCH_ROWS):
            yield from _joined(pieces)
            pieces, size, rows = [], 0, 0
        if piece_size > _MAX_ROW_BYTES and len(piece) == 1:
            yield None
        else:
            pieces.append(piece)
            size, rows = size + piece_size, rows + len(piece)
    if pieces:
        yield from _joined(pieces)


def _pieces(table: Any, group: int) -> Iterator[Any]:
    """Categories become their values, because each file may have others.

    Their codes are read apart and all at once, because Arrow would copy every category for each piece.
    """
    reader, schema = table.reader, table.schema_arrow
    names = {each.name for each in schema if pyarrow.types.is_dictionary(each.type)}
    apart = [(at, each.name) for at, each in enumerate(schema) if each.name in names]
    leaves = {at: path[0] in names for at, path in enumerate(reader.column_paths)}
    codes, start = reader.read_row_group(group, [at for at in leaves if leaves[at]], False).columns, 0
    others = [at for at in leaves if not leaves[at]]
    for piece in reader.iter_batches(_rows_at_once(table.metadata.row_group(group)), [group], others, False):
        for (at, name), column in zip(apart, codes, strict=True):
            values = column.slice(start, len(piece))
            values = values.cast(values.type.value_type) if pyarrow.types.is_dictionary(values.type) else values
            piece = piece.add_column(at, name, values.combine_chunks())
        start += len(piece)
        yield piece


def _rows_at_once(group: Any) -> int:
    """A file does not say how large its rows are. At worst, they all share one value that fills its whole column."""
    largest = 1
    for column in map(group.column, range(group.num_columns)):
        value = column.total_uncompressed_size if column.physical_type.endswith("BYTE_ARRAY") else 16
        largest += value * max(1, column.num_values - group.num_rows + 1)  # A list can hold it many times.
    return int(max(1, min(_BATCH_ROWS, _PIECE_BYTES // largest)))


def _joined(pieces: list[Any]) -> Any:
    return pyarrow.Table.from_batches(pieces).combine_chunks().to_batches()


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
