"""Reads one sheet of an .xlsx workbook as a table, with each cell as its user saw it."""

import csv
import datetime
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import openpyxl
from openpyxl.utils.datetime import MAC_EPOCH, to_excel

from anaume.api.requests import plain_name
from anaume.errors import AnaumeError
from anaume_batch.errors import BatchError, NoTextColumn
from anaume_batch.options import Options
from anaume_batch.readers import number_formats
from anaume_batch.readers.layout import find_layout
from anaume_batch.readers.lines import Line
from anaume_batch.readers.records import Record, Shown
from anaume_batch.readers.tables import HEAD_LINES, Header, column_names, table_record

_DAYS_TO_1904 = 1462

# Excel writes a carriage return as _x000D_, and some programs write an emoji as two such escapes. Others are left,
# since openpyxl has already removed what told them from text such as photo_x1920_y1080.
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2})_")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    title: str
    header: Header

    def records(self, file: IO[bytes], name: str) -> Iterator[Record]:
        with _opened(file, name) as books:
            for number, cells in _rows(books, self.title):
                if number <= self.header.last_line:
                    continue
                # Notes to the right of a table are kept too.
                header = replace(self.header, cells=self.header.cells + ("",) * (len(cells) - len(self.header.cells)))
                yield table_record(number, header, column_names(header.cells), cells)


def find_sheet(file: IO[bytes], name: str, options: Options) -> tuple[Sheet, str | None]:
    """The sheet that --sheet names, or else the only visible one with the text's column. Also a notice for the user."""
    with _opened(file, name) as books:
        sheets = books[0].worksheets
        titles = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        if options.sheet is not None:
            titles = [_chosen([sheet.title for sheet in sheets], options.sheet, name)]
        heads = {title: head for title in titles if (head := list(islice(_rows(books, title), HEAD_LINES)))}
    found = []
    for title, head in heads.items():
        with suppress(NoTextColumn):
            header = find_layout(f"{name}, sheet {title!r}", _as_lines(head), replace(options, format="tsv"))
            found += [Sheet(title, header)] if isinstance(header, Header) else []
    if not heads:
        return Sheet(titles[0] if titles else sheets[0].title, Header(0, 0, (), "\t", False)), None
    if not found:
        starts = "; ".join(f"{title!r} starts with {[*filter(None, head[0][1])][:6]}" for title, head in heads.items())
        raise BatchError(
            f"{name} has no column {options.text_column!r}: {starts[:500]}. Give --text-column the name or the "
            "position of the text's column."
        )
    if found[1:]:
        raise BatchError(f"{name} has texts on the sheets {[each.title for each in found]}. Choose one with --sheet.")
    (sheet,), notes = found, []
    if others := [title for title in heads if title != sheet.title]:
        notes.append(f"the sheet {sheet.title!r} is read, and {others} left out")
    if sheet.header.line > heads[sheet.title][0][0]:
        notes.append(f"the header is on row {sheet.header.line}; what is above it is left out")
    return sheet, f"{name}: {', and '.join(notes)}." if notes else None


def _chosen(titles: list[str], asked: str, name: str) -> str:
    """A name comes before a position, since a sheet may be called 2024 or 1."""
    by_position = {str(position): title for position, title in enumerate(titles, 1)}
    known = by_position | {plain_name(title): title for title in titles}
    if not (title := asked if asked in titles else known.get(plain_name(asked))):
        raise BatchError(f"{name} has no sheet {asked!r}. Its sheets are {titles}.")
    return title


def _as_lines(head: list[Row]) -> list[Line]:
    """As Excel would save them, so that the header is found in the same way as in a text file."""
    lines, width = [], max(len(cells) for _, cells in head)
    for number, cells in head:
        text = io.StringIO()
        csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL).writerow(cells + [""] * (width - len(cells)))
        lines.append(Line(number, text.getvalue(), None))
    return lines


@contextmanager
def _opened(file: IO[bytes], name: str) -> Iterator[list[Any]]:
    """The workbook twice: with the results that its formulas last gave, and with the formulas."""
    # openpyxl warns of each feature that it would drop if it saved the workbook.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with ExitStack() as stack:
            books = (openpyxl.load_workbook(file, True, data_only=each, keep_links=False) for each in (True, False))
            yield [stack.enter_context(closing(book)) for book in books]
    except AnaumeError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile and of the XML parser through.
        raise BatchError(
            f"{name} cannot be read as an .xlsx workbook ({str(error)[:200]}). If it is a ZIP archive, unpack it. "
            "If it is another kind of spreadsheet, save it as .xlsx or CSV."
        ) from None


def _rows(books: list[Any], title: str) -> Iterator[Row]:
    """Those that are not blank."""
    # Otherwise openpyxl makes dates of numbers, and loses each that is too large for a date.
    books[0]._date_formats = books[0]._timedelta_formats = set()
    sheets = [book[title] for book in books]
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs declare too few rows.
    for number, (cells, formulas) in enumerate(zip(*(sheet.iter_rows() for sheet in sheets), strict=True), 1):
        texts = [_read(cell, formula, books[0].epoch) for cell, formula in zip(cells, formulas, strict=True)]
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            yield number, texts


def _read(cell: Any, formula: Any, epoch: datetime.datetime) -> str:
    if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
        shown = Shown(getattr(formula.value, "text", formula.value))
        shown.fault = f"{cell.coordinate} has a formula whose result was not saved. Save the workbook in Excel."
    elif cell.data_type == "e":
        shown = Shown(cell.value)
        shown.fault = f"{cell.coordinate} holds the error {cell.value}."
    elif cell.value is None or isinstance(cell.value, str):
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), cell.value or "")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    else:
        shown = _number(cell, epoch)
        if formula.data_type == "f" and shown == "0":
            shown.fault = (
                f"{cell.coordinate} has a formula that gave 0: it reads an empty cell, or was never worked out."
            )
    return shown


def _number(cell: Any, epoch: datetime.datetime) -> Shown:
    value, format_id = cell.value, cell.style_array.numFmtId
    code = number_formats.BY_LOCALE.get(format_id) or cell.number_format
    is_date = number_formats.is_date_format(code)
    if not isinstance(value, int | float):  # A few programs store a date as ISO text.
        value = to_excel(value)
    elif epoch == MAC_EPOCH and is_date and value >= 1 and "[h" not in code:
        value += _DAYS_TO_1904
    shown = Shown(str(value).upper() if isinstance(value, bool) else number_formats.shown(value, code))
    shown.value, shown.is_date = value, is_date
    shown.number_format = format_id if format_id in number_formats.BY_LOCALE else code
    return shown
