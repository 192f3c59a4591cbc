"""Reads one sheet of an .xlsx workbook as a table of its cells' values."""

import csv
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, NamedTuple

from openpyxl.utils.datetime import from_ISO8601, to_excel

from anaume.api.requests import plain_name
from anaume_batch.errors import BatchError, NoTextColumn
from anaume_batch.options import Options
from anaume_batch.readers import number_formats
from anaume_batch.readers.layout import find_layout
from anaume_batch.readers.lines import EXCERPT_CHARS, Line, too_long
from anaume_batch.readers.records import Record, TypedCell, record_of, unreadable
from anaume_batch.readers.tables import HEAD_LINES, Header, column_names
from anaume_batch.readers.xlsx import MAX_COLUMNS, StoredCell, Workbook, open_workbook

_DAYS_TO_1904 = 1462
_MAX_CELL_CHARS = 32_767
_EMPTY = TypedCell("")  # It is no text, so it does not make a column of numbers one of text.


class Row(NamedTuple):
    number: int
    cells: dict[int, str]
    """By column, counting from 0, so that a far column costs no more than a near one."""
    is_cut: bool


@dataclass(frozen=True)
class Sheet:
    title: str
    header: Header

    def records(self, file: IO[bytes], name: str) -> Iterator[Record]:
        given, position = self.header.cells, self.header.position
        names = column_names(given + ("",) * (MAX_COLUMNS - len(given)))  # Notes to the right of a table are kept too.
        text_column = names[position - 1] if position else None
        in_every_record: dict[int, str] = {at: _EMPTY for at, cell in enumerate(given) if cell or at + 1 == position}
        with open_workbook(file, name) as book:
            for number, cells, is_cut in _rows(book, self.title):
                if number <= self.header.last_line:
                    continue
                if is_cut:
                    start = "\t".join(cell[:EXCERPT_CHARS] for cell in cells.values())
                    yield unreadable(number, start[:EXCERPT_CHARS], too_long("row"))
                    continue
                own = sorted((in_every_record | cells).items())
                fields = {names[column]: cell for column, cell in own if column in in_every_record or cell.strip()}
                yield record_of(number, fields)._replace(text_column=text_column)


def find_sheet(file: IO[bytes], name: str, options: Options) -> tuple[Sheet, str | None]:
    """The sheet that --sheet names, or else the only visible one with the text's column. Also a notice for the user."""
    found, first_rows = [], {}
    with open_workbook(file, name) as book:
        titles = book.visible if options.sheet is None else [_chosen(book.titles, options.sheet, name)]
        for title in titles:
            rows = islice(_rows(book, title), HEAD_LINES)
            # No name is longer than Excel's own limit, so the rest of a cell cannot help to find the header.
            if head := [(n, {at: cell[:_MAX_CELL_CHARS] for at, cell in cells.items()}) for n, cells, _ in rows]:
                first_rows[title] = head[0][0], [*filter(None, head[0][1].values())][:6]
                with suppress(NoTextColumn):
                    header = find_layout(f"{name}, sheet {title!r}", _as_lines(head), replace(options, format="tsv"))
                    found += [Sheet(title, header)] if isinstance(header, Header) else []
        if not first_rows:
            return Sheet((titles or book.titles)[0], Header(0, 0, (), "\t", False)), None
    if not found:
        starts = "; ".join(f"{title!r} starts with {cells}" for title, (_, cells) in first_rows.items())
        raise BatchError(
            f"{name} has no column {options.text_column!r}: {starts[:500]}. Give --text-column the name or the "
            "position of the text's column."
        )
    if found[1:]:
        raise BatchError(f"{name} has texts on the sheets {[each.title for each in found]}. Choose one with --sheet.")
    (sheet,), notes = found, []
    if others := [title for title in first_rows if title != sheet.title]:
        notes.append(f"the sheet {sheet.title!r} is read, and {others} left out")
    if sheet.header.line > first_rows[sheet.title][0]:
        notes.append(f"the header is on row {sheet.header.line}; what is above it is left out")
    return sheet, f"{name}: {', and '.join(notes)}." if notes else None


def _chosen(titles: list[str], asked: str, name: str) -> str:
    """A name comes before a position, since a sheet may be called 2024 or 1."""
    by_position = {str(position): title for position, title in enumerate(titles, 1)}
    known = by_position | {plain_name(title): title for title in titles}
    if not (title := asked if asked in titles else known.get(plain_name(asked))):
        raise BatchError(f"{name} has no sheet {asked!r}. Its sheets are {titles}.")
    return title


def _as_lines(head: list[tuple[int, dict[int, str]]]) -> list[Line]:
    """As Excel would save them, so that the header is found in the same way as in a text file."""
    lines, width = [], 1 + max(max(cells) for _, cells in head)
    for number, cells in head:
        text = io.StringIO()
        csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL).writerow(cells.get(at, "") for at in range(width))
        lines.append(Line(number, text.getvalue(), None))
    return lines


def _rows(book: Workbook, title: str) -> Iterator[Row]:
    """Those that are not blank, without the blank cells at their ends."""
    for number, stored, is_cut in book.rows(title):
        cells = [(column, _read(cell, book.counts_from_1904)) for column, cell in sorted(stored.items())]
        while cells and not is_cut and not cells[-1][1].strip():
            cells.pop()
        if cells:
            yield Row(number, dict(cells), is_cut)


def _read(cell: StoredCell, counts_from_1904: bool) -> str:
    if cell.kind == "n" and cell.formula and not cell.value:
        fault = f"{cell.place} has a formula whose result was not saved. Save the workbook in Excel."
        return TypedCell(cell.formula, fault=fault)
    if cell.kind == "e":
        return TypedCell(cell.value, fault=f"{cell.place} holds the error {cell.value}.")
    if cell.kind == "b" and cell.value:
        is_true = cell.value.strip().lower() not in ("0", "false")
        return TypedCell(str(is_true).upper(), is_true)
    number_format, number = cell.number_format, {"n": _number, "d": _days}.get(cell.kind, lambda _: None)(cell.value)
    if number is None:  # It is text, or else what no number can hold, such as 1E+999. That is kept as it is written.
        return cell.value
    if cell.kind == "d" and not number_formats.date_parts(number_format):
        number_format = "yyyy-mm-dd" if number % 1 == 0 else "yyyy-mm-dd hh:mm:ss"
    parts = number_formats.date_parts(number_format)
    if cell.kind == "n" and counts_from_1904 and parts and number >= 1 and "[" not in parts:
        number += _DAYS_TO_1904
    typed = TypedCell(number_formats.as_text(number, number_format), number, number_format, bool(parts))
    if cell.formula and typed == "0":
        typed.fault = f"{cell.place} has a formula that gave 0: it reads an empty cell, or was never worked out."
    return typed


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(text) if re.fullmatch(r"-?\d+", text) else number
    return None


def _days(text: str) -> float | None:
    """Strict Open XML stores a date as ISO text. openpyxl would cut its fraction of a second, not round it."""
    fraction = re.search(r"\.\d+", text)
    with suppress(ValueError, OverflowError, AttributeError):
        days: float = to_excel(from_ISO8601(text.replace(fraction[0], "") if fraction else text))
        if days >= 0:
            return days + float(fraction[0]) / 86_400 if fraction else days
    return None
