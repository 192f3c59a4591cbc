"""Reads a whole file of text as one record, which is called a page."""

import codecs
from typing import IO

from anaume.encoding import MARK_UNDECODABLE
from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.lines import MAX_RECORD_CHARS, replace_undecodable
from anaume_batch.readers.records import Page, Record, record_of, unreadable

# UTF-32's comes first, as it starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_MAX_BYTES = 4 * MAX_RECORD_CHARS


def read_page(file: IO[bytes], name: str, encoding: str, options: Options) -> Record:
    if len(content := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise BatchError(
            f"{name} is over the {_MAX_BYTES >> 20} MiB that a page may have. Split it into several files."
        )
    mark = next(filter(content.startswith, _MARKS), b"")
    page = Page(content, mark, _MARKS.get(mark, encoding.removesuffix("-sig")))
    text, problem = replace_undecodable(content[len(mark) :].decode(page.encoding, MARK_UNDECODABLE), encoding, "page")
    record = unreadable(1, text, problem) if problem else record_of(1, {options.text_column: text})
    return record._replace(page=page)
