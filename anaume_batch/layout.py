"""How a file is laid out, from its name and its first lines. Where that is not clear, the user is asked."""

import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal

from anaume.errors import InvalidRequest
from anaume_batch.errors import BatchError
from anaume_batch.fields import has_mask, plain_name, request_fields
from anaume_batch.options import Format, Options
from anaume_batch.records import read_json_lines
from anaume_batch.tables import DELIMITERS, Header, find_header, split_rows
from anaume_batch.text import Line

Layout = Literal["jsonl", "text"] | Header

# Not .txt, under which Excel saves tables too.
_SUFFIXES: dict[str, Format] = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"}
_OBJECT = re.compile(r"""\s*\{\s*["']""")
_ID = re.compile(r"\s*[A-Za-z_-]*\d[\w-]*\s*", re.ASCII)


def suffix_of(name: str) -> str:
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def is_manifest(head: Sequence[Line]) -> bool:
    return bool(re.match(r'\s*\[\s*\{\s*"prefix"\s*:\s*"[^"]*"\s*\}\s*(,\s*"|\])', _start(head)))


def find_layout(name: str, head: Sequence[Line], options: Options) -> Layout:
    """`head` is the first lines that are not blank."""
    stated = options.format or _SUFFIXES.get(suffix_of(name))
    if stated == "text" or not head:
        return "text"
    if stated in ("csv", "tsv"):
        return _checked(name, find_header(head, options.text_column), head, options)
    if re.match(r"\s*(\[\s*\{|\{\s*[\r\n])", _start(head)):
        raise BatchError(
            f"{name} is a JSON document, not JSON Lines. Put one request on each line; "
            "for an array, jq -c '.[]' does that."
        )
    if stated or 2 * sum(bool(_OBJECT.match(line.text)) for line in head) >= len(head):
        return "jsonl"
    if header := find_header(list(takewhile(lambda line: not has_mask(line.text), head)), options.text_column):
        return _checked(name, header, head, options)
    if _looks_like_table(head):
        raise BatchError(
            f"{name} looks like a table, but has no column {options.text_column!r}. Name the text's column with "
            "--text-column, or pass --format text to read each whole line as a sentence."
        )
    return "text"


def find_member_layout(name: str, head: Sequence[Line], options: Options) -> Layout:
    """One file's need of --format must not spoil the others in its folder that speak for themselves."""
    with suppress(BatchError):
        if (layout := find_layout(name, head, replace(options, format=None))) != "text":
            return layout
    return find_layout(name, head, options)


def _start(head: Sequence[Line]) -> str:
    return "".join(line.text[:4096] for line in head)


def _checked(name: str, header: Header | None, head: Sequence[Line], options: Options) -> Header:
    if header is None:
        raise BatchError(
            f"{name} has no column {options.text_column!r}; it starts with {head[0].text.strip()[:100]!r}. Name the "
            "text's column with --text-column, or pass --format text to read each whole line as a sentence."
        )
    try:
        request_fields(header.cells, options.text_column, False)
    except InvalidRequest as error:
        raise BatchError(f"{name}, line {header.line}: {error}") from None
    return header


def _looks_like_table(head: Sequence[Line]) -> bool:
    """Sentences have commas too, so it also takes tabs, a row like a header, or a column of ids."""
    masked = next((index for index, line in enumerate(head) if has_mask(line.text)), 0)
    for delimiter in DELIMITERS:
        rows = split_rows(head[max(0, masked - 1) :], delimiter)
        width = statistics.mode(map(len, rows)) if rows else 0
        alike = [row for row in rows if len(row) == width and sum(bool(cell.strip()) for cell in row) > 1]
        if len(alike) > max(1, len(rows) / 2):
            ids = any(all(_ID.fullmatch(cell) for cell in column) for column in zip(*alike, strict=True))
            if delimiter == "\t" or ids or (not has_mask(head[0].text) and rows[0] in alike):
                return True
    return False


def check_has_text(name: str, head: Sequence[Line], text_column: str) -> None:
    """For JSON Lines. Otherwise the job would run to its end, with every record bad."""
    names = {field: None for record in read_json_lines(head) for field in record.fields}
    if names and plain_name(text_column) not in map(plain_name, names):
        raise BatchError(
            f"{name} has no field {text_column!r}; its first records have {', '.join(map(repr, names))[:200]}. "
            "Name the text's field with --text-column."
        )
