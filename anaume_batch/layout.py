"""How a file is laid out, from its name and its first lines. Where that is not clear, the user is asked."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal

from anaume.errors import InvalidRequest
from anaume_batch.errors import BatchError
from anaume_batch.fields import has_mask, request_fields
from anaume_batch.options import Format, Options
from anaume_batch.tables import DELIMITERS, Header, find_header, split_line
from anaume_batch.text import Line

HEAD_LINES = 30
Layout = Literal["jsonl", "text"] | Header

# Not .txt, under which Excel saves tables too.
_SUFFIXES: dict[str, Format] = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"}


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
    if stated or any(re.match(r"""\s*\{\s*["']""", line.text) for line in head):
        return "jsonl"
    if header := find_header(list(takewhile(lambda line: not has_mask(line.text), head)), options.text_column):
        return _checked(name, header, head, options)
    if _looks_like_table(head):
        raise BatchError(
            f"{name} looks like a table, but has no column {options.text_column!r}. Name the text's column with "
            "--text-column, or pass --format text to read each whole line as a sentence."
        )
    return "text"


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
    """Sentences have commas too, so it also takes tabs, a row like a header, or a column of numbers."""
    masked = next((index for index, line in enumerate(head) if has_mask(line.text)), 0)
    for delimiter in DELIMITERS:
        rows = [split_line(line.text.strip(), delimiter) for line in head[max(0, masked - 1) :]]
        if len(rows) > 1 and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
            numbers = any(all(cell.strip().isdecimal() for cell in column) for column in zip(*rows, strict=True))
            if delimiter == "\t" or not has_mask(head[0].text) or numbers:
                return True
    return False
