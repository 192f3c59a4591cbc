"""Reads a file as lines of text, whether or not it is compressed with gzip."""

import codecs
import gzip
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import chardet

from anaume import limits
from anaume.encoding import BYTE_ORDER_MARKS, MARK_UNDECODABLE, UNDECODABLE, codec_named, codec_of
from anaume_batch.errors import BatchError
from anaume_batch.storage import StoragePath

MAX_RECORD_CHARS = limits.MAX_BODY_BYTES
# How much of a longer record is copied to the output.
EXCERPT_CHARS = 1000

_CHUNK_CHARS = 1 << 16
_NOT_ASCII = re.compile(rb"[\0\x1b\x80-\xff]")
# These are candidates only so that they are not taken for CP932 or UTF-8. chardet names wider forms of them.
_OTHERS = {"euc_jis_2004": "euc-jp", "iso2022_jp_2": "iso-2022-jp"}
_CANDIDATES = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp932", "cp1252", *_OTHERS]
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook, or one with a password",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


class Line(NamedTuple):
    number: int
    text: str
    """Includes the line end."""
    problem: str | None


def checked_encoding(name: str) -> str:
    """The value of --encoding in the spelling that job.json stores."""
    try:
        codec = codecs.lookup(codec_named(name)).name
        "a".encode(codec).decode(codec, MARK_UNDECODABLE)  # Fails for codecs such as base64, which are not for text.
    except (LookupError, ValueError):
        raise BatchError(f"There is no text encoding {name!r}. Try utf-8, cp932, euc-jp or cp1252.") from None
    return codec


@contextmanager
def open_unzipped(path: StoragePath) -> Iterator[Any]:
    with path.reading() as file:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        with gzip.GzipFile(fileobj=file, mode="rb") if zipped else file as content:
            yield content


def find_encoding(file: IO[bytes], name: str, declared: str | None, is_member: bool) -> str:
    """A folder may mix encodings, so `declared` does not apply to a member of one that is clearly UTF-8."""
    file.seek(0)
    start = file.read(8)
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise BatchError(
                f"{name} is {kind}. Save it as .xlsx with no password, or as CSV, JSON Lines or text, plain or in gzip."
            )
    if declared in ("utf-16", "utf-32"):  # With no byte order mark, assume little-endian, as Windows writes it.
        declared = f"{declared}-le"
    if start.startswith(BYTE_ORDER_MARKS) or (declared and not is_member):
        return codec_of(start, declared)
    file.seek(0)
    # Plain ASCII says nothing of the encoding, however much of it comes first.
    sample = next(filter(_NOT_ASCII.search, iter(lambda: file.read(_CHUNK_CHARS), b"")), b"")
    sample += file.read(_CHUNK_CHARS)  # The rest of a character that the first part cuts.
    found = chardet.detect(sample, include_encodings=_CANDIDATES, no_match_encoding=None, compat_names=False)[
        "encoding"
    ]
    if declared:
        return "utf-8" if sample and found == "utf-8" else declared
    if found in _OTHERS:
        raise BatchError(f"{name} looks like {_OTHERS[found].upper()}. If it is, pass --encoding {_OTHERS[found]}.")
    codec = "utf-8" if found in (None, "cp1252") else found  # Almost any bytes are valid cp1252, so it proves nothing.
    file.seek(0)
    try:
        deque(codecs.iterdecode(iter(lambda: file.read(_CHUNK_CHARS), b""), codec), maxlen=0)
    except UnicodeError:
        raise BatchError(
            f"{name} is not clearly UTF-8, UTF-16 or CP932. Name its encoding with --encoding, such as cp932, euc-jp "
            "or cp1252. With --encoding utf-8, each line that is not UTF-8 becomes a bad record."
        ) from None
    return str(codec)


def read_lines(file: IO[bytes], encoding: str) -> Iterator[Line]:
    """Lines end at LF, CRLF or CR. A line that is too long is cut short, to bound memory. Closes `file`."""
    with _as_text(file, encoding) as text:
        number = 0
        while line := text.readline(MAX_RECORD_CHARS):
            number, problem = number + 1, None
            if len(line) == MAX_RECORD_CHARS and line[-1] not in "\r\n":
                while (rest := text.readline(MAX_RECORD_CHARS)) and rest[-1] not in "\r\n":
                    pass
                line, problem = line[:EXCERPT_CHARS], too_long("line")
            line, undecodable = replace_undecodable(line, encoding)
            # Joining files can leave a byte order mark at the start of any line, and DOS ends a file with Ctrl-Z.
            yield Line(number, line.lstrip("\ufeff").removesuffix("\x1a"), problem or undecodable)


def too_long(what: str) -> str:
    return f"The {what} has over {MAX_RECORD_CHARS:,} characters. Only its start is copied here."


def read_chunks(file: IO[bytes], encoding: str) -> Iterator[str]:
    """For a format whose lines can be of any length. The caller must apply `replace_undecodable`. Closes `file`."""
    with _as_text(file, encoding) as text:
        yield from iter(lambda: text.read(_CHUNK_CHARS), "")


def replace_undecodable(text: str, encoding: str, what: str = "line") -> tuple[str, str | None]:
    """The text with U+FFFD in place of bytes that could not be decoded, and an error message if it had any."""
    if UNDECODABLE not in text:
        return text, None
    return text.replace(UNDECODABLE, "\ufffd"), f"The {what} is not valid {encoding.removesuffix('-sig')}."


def _as_text(file: IO[bytes], encoding: str) -> io.TextIOWrapper:
    file.seek(0)
    return io.TextIOWrapper(file, encoding, MARK_UNDECODABLE, newline="")
