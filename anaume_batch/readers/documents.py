"""Reads a JSON document of requests: an array of them, or objects that each span several lines."""

import re
from collections.abc import Iterable, Iterator

from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.lines import MAX_RECORD_CHARS, replace_undecodable
from anaume_batch.readers.records import Record, read_json_record, unreadable

# A line end closes a string too, so that one stray quote cannot swallow the rest of the file.
_TOKEN = re.compile(r'"[^"\\\r\n]*(?:\\[^\r\n][^"\\\r\n]*)*(?:"|\\?$)?|[\[\]{},]|\r\n?|\n|[^"\[\]{},\r\n]+')
_BLANK = " \t\r\n\ufeff\x1a"


def read_document(chunks: Iterable[str], name: str, encoding: str, options: Options) -> Iterator[Record]:
    """Parses one record at a time to bound memory, because `json.dump` writes a whole file as one line."""
    for line, written in _values(chunks, name):
        text, problem = replace_undecodable(written, encoding)
        yield unreadable(line, text, problem) if problem else read_json_record(line, text, options)


def _values(chunks: Iterable[str], name: str) -> Iterator[tuple[int, str]]:
    """Yields each top-level value or array element, without line breaks, and the number of its first line."""
    value: list[str] = []
    line = start = 1
    depth = size = 0
    in_array = False
    for token in _tokens(chunks):
        is_line_end = token[0] in "\r\n"
        line += is_line_end
        if depth == 0 and token in ("[", ",", "]") and (token == "[") != in_array:
            if value:
                yield start, "".join(value)
            value, size, in_array = [], 0, token != "]"
        elif token := token if token[0] == '"' else token.strip(_BLANK):
            start = start if value else line
            value.append(token)
            size += len(token)
            depth += (token in "[{") - (token in "]}")
            if depth < 0 or size > MAX_RECORD_CHARS:
                fault = f"a {token!r} that closes nothing" if depth < 0 else f"over {MAX_RECORD_CHARS:,} characters"
                raise BatchError(f"{name} cannot be read as JSON: the record on line {start:,} has {fault}.")
            if depth == 0 and token == "}":
                yield start, "".join(value)
                value, size = [], 0
    if value or in_array:
        where = f"the record on line {start:,}" if value else "its array"
        raise BatchError(f"{name} is not valid JSON: it ends inside {where}. Is it cut short, or a bracket missing?")


def _tokens(chunks: Iterable[str]) -> Iterator[str]:
    unfinished, unread = "", iter(chunks)
    for chunk in unread:
        # An unfinished token is scanned again from its start, so read as much again to keep the total time linear.
        while len(chunk) < len(unfinished) and (more := next(unread, "")):
            chunk += more
        *tokens, unfinished = _TOKEN.findall(unfinished + chunk) or [""]
        yield from tokens
        if len(unfinished) > MAX_RECORD_CHARS:
            yield unfinished
            unfinished = ""
    if unfinished:
        yield unfinished
