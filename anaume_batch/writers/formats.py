"""Chooses the output's format, and writes the two that are text: JSON Lines and CSV."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path

from anaume.errors import ApiError
from anaume.extras import needs_extra
from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.layout import suffix_of
from anaume_batch.readers.records import Record, compact_json
from anaume_batch.writers.base import TableWriter, Writer, error_of
from anaume_batch.writers.cells import as_text
from anaume_batch.writers.pages import PageWriter

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# In locales that delimit with semicolons, Excel starts a cell after each semicolon or line break, even within quotes.
# There, +, - and @ are guarded only if a function call or a command may follow, so that lists with dashes stay intact.
_FORMULA_WITHIN = re.compile(r"""([;\r\n][ "]{0,20})(?=[=＝]|[+\-@＋－＠][^;\r\n]{0,200}[(|!])""")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)*([eE][+-]?\d+)?", re.ASCII)
# Python 3.10's csv refuses NUL. This stands in for it, as no cell has a lone surrogate.
_NUL = "\ud800"


def writer_for(output: str, options: Options) -> Writer:
    suffix = "" if output.endswith("/") else suffix_of(output)
    if output == "-" or suffix in (".jsonl", ".ndjson"):
        return JsonLinesWriter()
    if suffix == ".csv":
        return CsvWriter(options)
    if output.lower().endswith(".xlsx"):
        with needs_extra("xlsx", f"Writing {output}"):
            from anaume_batch.writers.workbook import WorkbookWriter
        return WorkbookWriter(options)
    if output.lower().endswith(".parquet"):
        with needs_extra("parquet", f"Writing {output}"):
            from anaume_batch.writers.parquet import ParquetWriter
        return ParquetWriter(options)
    if options.task == "correct" and (suffix == ".txt" or names_folder(output)):
        if options.format not in (None, "text", "page"):
            raise BatchError(f"{output} would hold pages, which cannot be read with --format {options.format}.")
        return PageWriter()
    raise BatchError(
        f"The output's name gives its format, so {output} must end in .jsonl or .csv, with .gz if wanted, or in "
        ".xlsx or .parquet." + " For pages, end it in .txt, or in / for a folder." * (options.task == "correct")
    )


def names_folder(output: str) -> bool:
    """A name with an unknown suffix is more likely a slip than a new folder."""
    return output.endswith("/") or not suffix_of(output) or Path(output).is_dir()


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # Writes a lone surrogate as a JSON escape, as in the input.


class JsonLinesWriter(Writer):
    def row(self, record: Record, outcome: bytes | ApiError) -> bytes:
        """Joins JSON as text, which keeps every digit of the input's numbers and avoids parsing the answer."""
        file = "" if record.file is None else f'"file":{compact_json(record.file)},'
        start = _encode(f'{{{file}"line":{record.line},"input":{"{}" if record.problem else record.raw},')
        if isinstance(outcome, ApiError):
            raw = {"raw": record.raw} if record.problem else {}
            outcome = _encode(compact_json(error_of(outcome) | raw))
        return start + outcome[1:] + b"\n"


class CsvWriter(TableWriter):
    def header(self) -> bytes:
        # Without a byte order mark, Excel reads the file in the system's own encoding.
        return codecs.BOM_UTF8 + _csv_row(self._names())

    def row(self, record: Record, outcome: bytes | ApiError) -> bytes:
        ours = self._own_cells(record, error_of(outcome) if isinstance(outcome, ApiError) else json.loads(outcome))
        return _csv_row([*map(record.fields.get, self._columns), *ours])


def _csv_row(values: Iterable[object]) -> bytes:
    row = io.StringIO()
    csv.writer(row).writerow(_cell(value).replace("\0", _NUL) for value in values)
    return row.getvalue().replace(_NUL, "\0").encode()


def _cell(value: object) -> str:
    text = as_text(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return _FORMULA_WITHIN.sub(r"\1'", text)
