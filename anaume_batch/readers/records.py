"""An input record, and the readers of the formats that have one record on each line."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from anaume.api.requests import unique_fields
from anaume.errors import UnreadableBody
from anaume_batch.options import Options
from anaume_batch.readers.lines import Line

# Far beyond any real record, and well within what Python can recurse through.
_MAX_DEPTH = 64
_TOO_DEEP = f"The JSON is nested over {_MAX_DEPTH} deep."
_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity')
# Python writes these numbers, which JSON lacks. NaN is how it writes that a number is missing.
_AS_JSON = {"NaN": "null", "Infinity": '"Infinity"', "-Infinity": '"-Infinity"'}


class ExactFloat(float):
    """A float that keeps the digits that it was written with, so that the output does not round them."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    @property
    def fits_a_float(self) -> bool:
        """No program writes a float with over 17 digits, so a longer number is a decimal that a float would round."""
        digits = self.digits.lower().partition("e")[0].replace(".", "").strip("-0")
        return math.isfinite(self) and len(digits) <= 17 and bool(self) == bool(digits)


class TypedCell(str):
    """A workbook's cell that is not plain text, as text that keeps its value."""

    value: float | None
    number_format: str | int
    """A format code, or the id of a built-in format."""
    is_date: bool
    fault: str | None
    """Why it must not be taken for text."""

    def __new__(
        cls,
        text: str,
        value: float | None = None,
        number_format: str | int = 0,
        is_date: bool = False,
        fault: str | None = None,
    ) -> "TypedCell":
        cell = super().__new__(cls, text)
        cell.value, cell.number_format, cell.is_date, cell.fault = value, number_format, is_date, fault
        return cell


class Page(NamedTuple):
    """A file that is one record, as it is stored."""

    content: bytes
    byte_order_mark: bytes
    encoding: str


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]
    raw: str
    """The fields as JSON; for JSON Lines, as the user wrote them. With a `problem`, the unreadable text."""
    problem: str | None = None
    model_field_applies: bool = False
    """Whether a field named `model` selects a model. It does in JSON; in a table, only if the job has a store."""
    file: str | None = None
    text_column: str | None = None
    """Which field holds the text, where --text-column gives only its position."""
    arrow_row: tuple[Any, int] | None = None
    """For Parquet, the record batch that holds the fields with their types, and the row in it."""
    page: Page | None = None

    @property
    def place(self) -> str:
        """Where messages say that it is."""
        if self.file is None:
            return f"line {self.line}"
        return self.file if self.page else f"{self.file}, line {self.line}"


compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def record_of(line: int, fields: dict[str, Any]) -> Record:
    return Record(line, fields, compact_json(fields))


def unreadable(line: int, text: str, problem: str) -> Record:
    return Record(line, {}, text.rstrip("\r\n"), problem)


def read_line_records(lines: Iterable[Line], as_json: bool, options: Options) -> Iterator[Record]:
    for number, text, problem in lines:
        if problem:
            yield unreadable(number, text, problem)
        elif text.strip() and as_json:
            yield read_json_record(number, text, options)
        elif text.strip():
            # Among texts to rank, a tab at either end stands beside an empty one.
            margin = " \r\n" if options.task == "rank" else " \t\r\n"
            yield record_of(number, {options.text_column: text.strip(margin)})


def read_json_record(line: int, text: str, options: Options) -> Record:
    try:
        return Record(line, *_parse(text.strip(), options), model_field_applies=True)
    except json.JSONDecodeError as error:
        return unreadable(line, text, f"The line is not valid JSON: {error.msg}, at column {error.colno}.")
    except UnreadableBody as error:
        return unreadable(line, text, str(error))
    except ValueError:
        return unreadable(line, text, "The line has a number that is too large.")
    except RecursionError:
        return unreadable(line, text, _TOO_DEEP)


def _parse(text: str, options: Options) -> tuple[dict[str, Any], str]:
    fields = _DECODER.decode(text)
    if isinstance(fields, str):
        return {options.text_column: fields}, text
    if isinstance(fields, list) and options.task == "rank":
        fields = {options.text_column: fields}
    if not isinstance(fields, dict):
        raise UnreadableBody('The record must be a JSON object, such as {"text": "空は[MASK]。"}, or a string.')
    if text.count("[") + text.count("{") > _MAX_DEPTH and _depth(fields) > _MAX_DEPTH:
        raise UnreadableBody(_TOO_DEEP)
    if "NaN" in text or "Infinity" in text:
        text = _STRING_OR_CONSTANT.sub(lambda found: _AS_JSON.get(found[0], found[0]), text)
    return fields, text


def _constant(name: str) -> float | None:
    return None if name == "NaN" else float(name)


_DECODER = json.JSONDecoder(parse_float=ExactFloat, parse_constant=_constant, object_pairs_hook=unique_fields)


def _depth(value: object) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(_depth, children), default=0)
