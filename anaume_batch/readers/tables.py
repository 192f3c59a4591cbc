"""Reads CSV and TSV as spreadsheets save them."""

import csv
import itertools
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from anaume.api.requests import plain_name
from anaume.csv_rows import read_rows
from anaume.errors import UnreadableBody
from anaume_batch.readers.fields import has_mask
from anaume_batch.readers.lines import MAX_RECORD_CHARS, Line
from anaume_batch.readers.records import Record, record_of, unreadable

HEAD_LINES = 30
DELIMITERS = ",\t;|"
# Stand-ins for the delimiter of a one-column table, and for NUL, which Python 3.10's csv refuses. Both are lone
# surrogates, so no line contains them.
_NO_DELIMITER, _NUL = "\ud800", "\ud801"


@dataclass(frozen=True)
class Header:
    line: int
    last_line: int
    """Later than `line` if a name has a line break in it."""
    cells: tuple[str, ...]
    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter, and so is no part of the next cell."""
    position: int | None = None
    """The text's column, counting from 1, if it was not found by name."""


def split_rows(lines: Sequence[Line], delimiter: str, spaced: bool = False) -> list[list[str]]:
    """Splits a file's first lines to guess its format. Misplaced quotes are not an error here."""
    with suppress(csv.Error):
        return list(csv.reader(map(_plain, lines), delimiter=delimiter, skipinitialspace=spaced))
    return []


def _plain(line: Line) -> str:
    return line.text.replace("\0", "")[: csv.field_size_limit()]


def find_header(head: Sequence[Line], text_column: str) -> Header | None:
    """The first row that names the text column, which also gives the delimiter. Rows above it are titles."""
    starts = [start for start, line in enumerate(head) if not line.problem and not has_mask(line.text)]
    chosen = None
    for start in starts:
        found = _header_at(head[start:], text_column)
        if found and (chosen is None or _is_title(chosen, found)):
            chosen = found
    # A line with a mask is taken for the header only if it is the first line and no other line qualifies.
    return chosen or (_header_at(head, text_column) if head and not head[0].problem else None)


def _header_at(lines: Sequence[Line], text_column: str) -> Header | None:
    found, text = [], lines[0].text
    for delimiter in DELIMITERS:
        spaced = _is_spaced(text, delimiter)
        reader = csv.reader(map(_plain, lines), delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            cells, last = next(reader, []), lines[reader.line_num - 1]
        except csv.Error:
            cells, last = next(iter(split_rows(lines[:1], delimiter)), []), lines[0]
        if plain_name(text_column) in map(plain_name, cells):
            names = tuple(cell.strip() for cell in cells)
            found.append(Header(lines[0].number, last.number, names, delimiter if names[1:] else _NO_DELIMITER, spaced))
    return max(found, key=_named, default=None)


def headerless(head: Sequence[Line], position: int, is_text: Callable[[str], bool]) -> list[Header]:
    """The ways to split a table that leave its texts in this column, each as a header of empty names at line 0."""
    first = next((line for line in head if is_text(line.text)), head[0])
    tables = {}
    for delimiter in DELIMITERS:
        spaced = _is_spaced(first.text, delimiter)
        rows = [row for row in split_rows(head, delimiter, spaced) if any(map(is_text, row))]
        width = statistics.mode([*map(len, rows), 0])
        if width > 1 and len(alike := [row for row in rows if len(row) == width]) > 0.8 * len(rows):
            tables[Header(0, 0, ("",) * width, delimiter, spaced, position)] = alike
    if not tables and position == 1:
        return [Header(0, 0, ("",), _NO_DELIMITER, False, position)]
    return [header for header, rows in tables.items() if has_texts_in(rows, position, is_text)]


def has_texts_in(rows: Iterable[Sequence[str]], position: int, is_text: Callable[[str], bool]) -> bool:
    return any(is_text(row[position - 1]) for row in rows if len(row) >= position)


def _is_spaced(text: str, delimiter: str) -> bool:
    return delimiter != "\t" and text.count(f"{delimiter} ") == text.count(delimiter) > 0


def _named(header: Header) -> int:
    return sum(map(bool, header.cells))


def _is_title(earlier: Header, later: Header) -> bool:
    """Whether `earlier` is a title above the header `later`. If not, `later` is a record that has the column's name."""
    narrower = len(earlier.cells) < len(later.cells) and earlier.cells[0]
    return _named(later) > _named(earlier) and bool(narrower or not any(earlier.cells[1:]))


def read_table(lines: Iterable[Line], header: Header) -> Iterator[Record]:
    names = column_names(header.cells)
    rows = _rows(itertools.dropwhile(lambda line: line.number <= header.last_line, lines), header)
    first = list(itertools.islice(rows, HEAD_LINES))
    # Allow a trailing delimiter if every row has one. If only some rows do, their cells have shifted.
    width = max(len(names), min((len(cells) for _, cells, problem in first if any(cells) and not problem), default=0))
    for row, cells, problem in itertools.chain(first, rows):
        if not problem and not any(cell.strip() for cell in cells):
            continue
        if not problem and (len(cells) > width or any(cell.strip() for cell in cells[len(names) :])):
            problem = (
                f"The row has {len(cells)} cells and the {'header' if header.line else 'table'} has {len(names)}. "
                f"Put quotes around a cell that holds {header.delimiter!r}."
            )
        if problem:
            yield unreadable(row[0].number, "".join(line.text for line in row), problem)
        else:
            yield _record(row[0].number, header, names, cells)


def _record(line: int, header: Header, names: Sequence[str], cells: Iterable[str]) -> Record:
    text_column = names[header.position - 1] if header.position else None
    columns = zip(names, header.cells, itertools.chain(cells, itertools.repeat("")), strict=False)
    fields = {name: cell for name, given, cell in columns if given or cell.strip() or name == text_column}
    return record_of(line, fields)._replace(text_column=text_column)


def column_names(cells: Sequence[str]) -> list[str]:
    """A column with no name, or with an earlier one's, is named by its position."""
    names: dict[str, None] = {}
    given = set(cells)
    for position, cell in enumerate(cells, 1):
        name = cell
        while not name or name in names or (name != cell and name in given):
            name = f"{name or 'column'}_{position}"
        names[name] = None
    return list(names)


def _rows(lines: Iterator[Line], header: Header) -> Iterator[tuple[list[Line], list[str], str | None]]:
    """Yields each row's lines, cells and error. After a stray quote, parsing restarts on the next line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    unread: deque[Line] = deque()
    row: list[Line] = []

    def feed() -> Iterator[str]:
        size = 0
        while size < MAX_RECORD_CHARS and (line := unread.popleft() if unread else next(lines, None)):
            row.append(line)
            size += len(line.text)
            yield line.text.replace("\0", _NUL)

    while True:
        row, problem = [], None
        try:
            cells = next(read_rows(feed(), "The row", header.delimiter, header.spaced), None)
            stray_quote = _are_whole_rows(row, header)
        except UnreadableBody:
            cells, stray_quote = [], True
        if cells is None:
            return
        if stray_quote:
            unread.extendleft(reversed(row[1:]))
            del row[1:]
            cells = row[0].text.rstrip("\r\n").split(header.delimiter)
            if header.delimiter not in ("\t", _NO_DELIMITER):  # TSV and single columns often use no quoting.
                problem = 'A quote in this row is not closed where its cell ends. Within quotes, write " as "".'
        problem = next((line.problem for line in row if line.problem), problem)
        yield row, [cell.replace(_NUL, "\0") for cell in cells], problem


def _are_whole_rows(row: list[Line], header: Header) -> bool:
    """Whether csv joined TSV rows because one sentence starts with a quote and a later one ends with one."""
    tabs = len(header.cells) - 1
    return (
        len(row) > 1 and header.delimiter == "\t" and all(line.text.count("\t") == tabs for line in (row[0], row[-1]))
    )
