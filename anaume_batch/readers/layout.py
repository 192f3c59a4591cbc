"""Tells a file's format from its name and first lines. If that is unclear, the error names the flag to pass."""

import re
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal

from anaume.api.requests import plain_name
from anaume.errors import InvalidRequest
from anaume_batch.errors import BatchError, NoTextColumn
from anaume_batch.options import Format, Options
from anaume_batch.readers.fields import has_mask, option_fields, request_fields
from anaume_batch.readers.lines import Line
from anaume_batch.readers.ocr_formats import check_not_ocr_markup
from anaume_batch.readers.records import Record
from anaume_batch.readers.tables import DELIMITERS, Header, find_header, has_texts_in, headerless, split_rows

Layout = Literal["jsonl", "json", "text", "page"] | Header

# .txt is left out, because Excel also saves tables under that suffix.
_SUFFIXES: dict[str, Format] = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"}
_OBJECT = re.compile(r"""\s*\{\s*["']""")
_DOCUMENT = re.compile(r"\s*(\[\s*\{|\{\s*[\r\n])")
_STRINGS = re.compile(r'\s*\[\s*("|\]\s*$)')
_LISTS = re.compile(r"\s*\[\s*\[")
_SENTENCE_END = re.compile(r"""[.!?。．！？」]["'”]?\s*$""")
_NAME = re.compile(r"[\w.#-]{1,30}( [\w.#-]{1,30})?")
_ID = re.compile(r"\s*[A-Za-z_-]*\d[\w-]*\s*", re.ASCII)


def suffix_of(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def is_manifest(head: Sequence[Line]) -> bool:
    return bool(re.match(r'\s*\[\s*\{\s*"prefix"\s*:\s*"[^"]*"\s*\}\s*(,\s*"|\])', _start(head)))


def find_layout(name: str, head: Sequence[Line], options: Options) -> Layout:
    """`head` is the first lines that are not blank."""
    if options.format in (None, "page"):
        check_not_ocr_markup(name, _start(head))
    if options.format == "page":
        return "page"
    stated = options.format or _SUFFIXES.get(suffix_of(name))
    if stated == "text" or not head:
        return "text"
    position = int(options.text_column) if re.fullmatch("[1-9][0-9]{0,4}", options.text_column) else None
    is_table = stated in ("csv", "tsv")
    if is_table and not position:
        return _checked(name, find_header(head, options.text_column), head, options)
    if not is_table and options.task == "rank":  # Here a list of strings is one record.
        if _LISTS.match(_start(head)):
            return "json"
        if _STRINGS.match(_start(head)):
            return "jsonl"
    if not is_table and _is_document(name, _start(head)):
        return "json"
    if not is_table and (stated or 2 * sum(bool(_OBJECT.match(line.text)) for line in head) >= len(head)):
        return "jsonl"
    if position:
        return _checked(name, _by_position(name, head, position, stated, options), head, options)
    if header := _header_above_records(head, options.text_column, options):
        return _checked(name, header, head, options)
    if _looks_like_table(head):
        raise BatchError(
            f"{name} looks like a table, but has no column {options.text_column!r}. Give --text-column the name or the "
            "position of the text's column, or pass --format text to read each whole line as a sentence."
        )
    return "text"


def find_member_layout(name: str, head: Sequence[Line], options: Options) -> Layout:
    """A folder may mix formats, so --format applies only to those of its files that are not clearly JSON or a table."""
    with suppress(BatchError):
        if options.format != "page" and (layout := find_layout(name, head, replace(options, format=None))) != "text":
            return layout
    return find_layout(name, head, options)


def may_be_page(name: str) -> bool:
    return suffix_of(name) not in _SUFFIXES


def seems_wrapped(head: Sequence[Line]) -> bool:
    """Whether the text has sentences, and a line that ends in the middle of one."""
    return any("。" in line.text and not _SENTENCE_END.search(line.text) for line in head[:-1])


def _by_position(
    name: str, head: Sequence[Line], position: int, stated: Format | None, options: Options
) -> Header | None:
    """A header that has the number as a name comes first, unless the masks show that it is really a record.

    The other tasks have no masks to show that, so for them a number is always a position.
    """
    is_fill = options.task == "fill"
    found = headerless(head, position, has_mask if is_fill else lambda cell: bool(cell.strip()))
    if is_fill and (named := find_header(_above_records(head), str(position))):
        column = [*map(plain_name, named.cells)].index(str(position)) + 1
        if not found or has_texts_in(split_rows(head, named.delimiter), column, has_mask):
            return named
    for field in (*option_fields(options), "inputs", options.text_field):
        if (header := _header_above_records(head, field, options)) and position <= len(header.cells):
            return replace(header, position=position)
    found = [header for header in found if header.delimiter == "\t"] or found
    # Sentences have commas and semicolons too.
    if len(found) > 1 or (found and position == 1 and not stated and found[0].delimiter in ",;|"):
        raise BatchError(
            f"It is unclear where the text ends in the rows of {name}. Add a header line and give --text-column the "
            "column's name, or pass --format text to read each whole line as a sentence."
        )
    return next(iter(found), None)


def _header_above_records(head: Sequence[Line], name: str, options: Options) -> Header | None:
    """With no masks to show where the records start, a sentence or a lone word among them must not pass for it."""
    if options.task == "fill":
        return find_header(_above_records(head), name)
    header = find_header([line for line in head if not _SENTENCE_END.search(line.text)], name)
    if header is None or header.line == head[0].number:
        return header
    # Further down, it must have only titles above it, and rows of its own width below.
    above = split_rows([line for line in head if line.number < header.line], header.delimiter)
    below = split_rows([line for line in head if line.number > header.last_line], header.delimiter)
    are_titles = not any(cell.strip() for row in above for cell in row[1:])
    return header if are_titles and 1 < len(header.cells) == statistics.mode([*map(len, below), 0]) else None


def _above_records(head: Sequence[Line]) -> list[Line]:
    return list(takewhile(lambda line: not has_mask(line.text), head))


def _start(head: Sequence[Line]) -> str:
    return "".join(line.text[:4096] for line in head)


def _is_document(name: str, start: str) -> bool:
    """A line like ["a"] starts a document, unless the suffix says that the file is JSON Lines or plain text."""
    may_list_strings = suffix_of(name) not in (".jsonl", ".ndjson", ".txt")
    return bool(_DOCUMENT.match(start) or (may_list_strings and _STRINGS.match(start)))


def _checked(name: str, header: Header | None, head: Sequence[Line], options: Options) -> Header:
    if header is None:
        raise NoTextColumn(
            f"{name} has no column {options.text_column!r}; it starts with {head[0].text.strip()[:100]!r}. Give "
            "--text-column the name or the position of the text's column, or pass --format text to read each whole "
            "line as a sentence."
        )
    try:
        request_fields(header.cells, options.text_column, options, options.has_store)
    except InvalidRequest as error:
        raise BatchError(f"{name}, line {header.line}: {error}") from None
    return header


def _looks_like_table(head: Sequence[Line]) -> bool:
    """Sentences have commas too, so a table must also have tabs, a column of ids, or a row of short names."""
    masked = next((index for index, line in enumerate(head) if has_mask(line.text)), 0)
    for delimiter in DELIMITERS:
        rows = split_rows(head[max(0, masked - 1) :], delimiter)
        width = statistics.mode(map(len, rows)) if rows else 0
        alike = [row for row in rows if len(row) == width and sum(bool(cell.strip()) for cell in row) > 1]
        if len(alike) > max(1, len(rows) / 2):
            ids = any(all(map(_ID.fullmatch, column)) for column in zip(*alike[len(alike) > 2 :], strict=True))
            has_names = all(map(_NAME.fullmatch, alike[0])) and not _SENTENCE_END.search(alike[0][-1])
            if delimiter == "\t" or ids or has_names or (masked and rows[0] in alike):
                return True
    return False


def check_has_text(name: str, first_records: Iterable[Record], text_column: str) -> None:
    """Refuses JSON that lacks the text field. Otherwise the job would run to its end with every record bad."""
    names = {field: None for record in first_records for field in record.fields}
    if names and plain_name(text_column) not in map(plain_name, names):
        raise BatchError(
            f"{name} has no field {text_column!r}; its first records have {', '.join(map(repr, names))[:200]}. "
            "Name the text's field with --text-column."
        )
