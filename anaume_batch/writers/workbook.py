"""Writes an .xlsx workbook with the columns of the CSV output."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from typing import IO, Any

import xlsxwriter

from anaume.errors import ApiError, LimitExceeded
from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.records import ExactFloat, Record, TypedCell
from anaume_batch.writers.base import Json, WholeFileWriter, error_of
from anaume_batch.writers.cells import as_text
from anaume_batch.writers.columns import is_figure

_MAX_RECORDS, _MAX_CELL_UNITS = 1_048_575, 32_767
_COLUMN_WIDTH = 16  # In a narrower column, Excel shows a date as ####.
_WITHIN_ESCAPE = re.compile("(?<=_)(?=x[0-9A-Fa-f]{4}_)")
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]")


class WorkbookWriter(WholeFileWriter):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._records = 0

    def scan(self, records: Iterable[Record]) -> None:
        super().scan(records := list(records))
        self._records += len(records)
        if self._records > _MAX_RECORDS:
            raise BatchError(f"A sheet holds at most {_MAX_RECORDS:,} records, and the input has more. Write .parquet.")
        if any(map(_is_too_long, self._columns)):
            raise BatchError(
                f"A field's name is over the {_MAX_CELL_UNITS:,} characters that a cell holds. Write .csv."
            )

    def loss(self, record: Record, answer: bytes) -> ApiError | None:
        return self._cut_cells(record, json.loads(answer))

    def _cut_cells(self, record: Record, outcome: Json) -> ApiError | None:
        cells = chain(record.fields.items(), zip(self._own_names(), self._own_cells(record, outcome), strict=True))
        if names := [name for name, value in cells if _is_too_long(as_text(value))]:
            return LimitExceeded(
                f"A workbook's cell holds {_MAX_CELL_UNITS:,} characters, so the text in "
                f"{', '.join(map(repr, names))[:200]} is cut short. Write .csv, .jsonl or .parquet to have all of it."
            )
        return None

    def _build(self, file: IO[bytes], parts: Iterable[list[tuple[Record, Json]]]) -> None:
        with tempfile.TemporaryDirectory(prefix="anaume-") as scratch:
            book = xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch})
            sheet = book.add_worksheet("answers")
            style = cache(lambda code: book.add_format({"num_format": code}))
            sheet.set_column(0, len(self._names()) - 1, _COLUMN_WIDTH)
            sheet.freeze_panes(1, 0)
            rows = (self._cells(*each) for each in chain.from_iterable(parts))
            for row, values in enumerate(chain([self._names()], rows)):
                for column, value in enumerate(values):
                    _write(sheet, row, column, value, style)
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # The OSError that it wraps.

    def _cells(self, record: Record, outcome: Json) -> list[Any]:
        ours = dict(zip(self._own_names(), self._own_cells(record, outcome), strict=True))
        if cut := self._cut_cells(record, outcome):
            ours |= {"error": f"{ours['error']} {cut}"} if ours["error"] else error_of(cut)
        # With several blanks, a cell has a figure on each line.
        figures = {name: float(cell) for name, cell in ours.items() if cell and is_figure(name) and "\n" not in cell}
        return [*map(record.fields.get, self._columns), *(ours | figures).values()]


class _EveryDigit(float):
    """XlsxWriter formats a number with 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0").upper()


def _write(sheet: Any, row: int, column: int, value: object, style: Callable[[str | int], Any]) -> None:
    code: str | int = 0
    if isinstance(value, TypedCell) and value.value is not None and float(value.value) == value.value:
        code, value = value.number_format, value.value if isinstance(value.value, bool) else float(value.value)
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int | float) and _fits_a_number_cell(value):
        sheet.write_number(row, column, _EveryDigit(value), style(code or "General"))
    elif text := _cut(as_text(value)):
        # With the format for text, a cell does not become a formula even when its user edits it.
        formats = [style("@")] * (text[0] in "=+-@")
        # Text that looks like an escape, as a_x005F_b does, needs none once it is split into runs. That suits every
        # reader, even one that undoes no escapes, as in pandas. But XlsxWriter escapes a run's controls twice.
        first, *runs = _WITHIN_ESCAPE.split(text)
        if runs and not _NEEDS_ESCAPE.search(text):
            # XlsxWriter takes no fewer than three runs.
            sheet.write_rich_string(row, column, first, runs[0][0], runs[0][1:], *runs[1:], *formats)
        else:
            sheet.write_string(row, column, text, *formats)


def _fits_a_number_cell(value: float) -> bool:
    """Excel shows a whole number of over 11 digits as a power of ten, which would spoil an id."""
    if isinstance(value, int):
        return abs(value) < 1e11
    return value.fits_a_float if isinstance(value, ExactFloat) else math.isfinite(value)


def _is_too_long(text: str) -> bool:
    """Excel counts in UTF-16, where an emoji takes two units."""
    return 2 * len(text) > _MAX_CELL_UNITS and len(text.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_CELL_UNITS


def _cut(text: str) -> str:
    if not _is_too_long(text):
        return text
    return text.encode("utf-16-le")[: 2 * (_MAX_CELL_UNITS - 1)].decode("utf-16-le", "ignore") + "…"
