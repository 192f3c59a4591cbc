"""Writes an .xlsx workbook with the columns of the CSV output."""

import tempfile
from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import IO

import xlsxwriter

from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.records import Record, Shown
from anaume_batch.writers.base import Json, WholeFileWriter
from anaume_batch.writers.cells import as_text, cut_for_excel
from anaume_batch.writers.columns import is_figure

_MAX_RECORDS = 1_048_575
_COLUMN_WIDTH = 16  # In a narrower column, Excel shows a date as ####.


class WorkbookWriter(WholeFileWriter):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._records = 0

    def scan(self, records: Iterable[Record]) -> None:
        super().scan(records := list(records))
        self._records += len(records)
        if self._records > _MAX_RECORDS:
            raise BatchError(f"A sheet holds at most {_MAX_RECORDS:,} records, and the input has more. Write .parquet.")

    def _build(self, file: IO[bytes], parts: Iterable[list[tuple[Record, Json]]]) -> None:
        with tempfile.TemporaryDirectory(prefix="anaume-") as scratch:
            book = xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch})
            sheet = book.add_worksheet("answers")
            style = cache(lambda code: book.add_format({"num_format": code}))

            def write(row: int, values: Iterable[object]) -> None:
                for column, value in enumerate(values):
                    code = None
                    if isinstance(value, Shown) and value.value is not None:
                        code, value = value.number_format, value.value
                    if isinstance(value, bool):
                        sheet.write_boolean(row, column, value)
                    elif isinstance(value, int | float) and (code or _fits_a_number_cell(value)):
                        sheet.write_number(row, column, value, style(code or "General"))
                    elif (text := cut_for_excel(as_text(value))).startswith("<r>"):
                        # XlsxWriter would copy this into the file as XML.
                        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
                    elif text:
                        # With the format for text, a cell does not become a formula even when its user edits it.
                        sheet.write_string(row, column, text, style("@") if text[0] in "=+-@" else None)

            sheet.set_column(0, len(self._names()) - 1, _COLUMN_WIDTH)
            sheet.freeze_panes(1, 0)
            write(0, self._names())
            figures = [*map(is_figure, self._own_names())]
            for row, (record, outcome) in enumerate(chain.from_iterable(parts), 1):
                cells = zip(self._own_cells(record, outcome), figures, strict=True)
                # With several blanks, a cell has a figure on each line.
                ours = [float(cell) if is_one and cell and "\n" not in str(cell) else cell for cell, is_one in cells]
                write(row, [*map(record.fields.get, self._columns), *ours])
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # The OSError that it wraps.


def _fits_a_number_cell(value: float) -> bool:
    """Excel keeps 15 digits, and shows a whole number of over 11 as a power of ten."""
    return abs(value) < (1e11 if isinstance(value, int) else 1e308)
