"""Which of a record's fields make its request, and how people spell them and their values."""

import ast
import functools
import json
import re
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from anaume.errors import InvalidRequest
from anaume_batch.options import Options
from anaume_batch.records import Record

# How R, pandas, databases and Excel write that there is no value.
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}
_MASK = re.compile(r"\[MASK\]|<mask>")


def has_mask(text: str) -> bool:
    return bool(_MASK.search(unicodedata.normalize("NFKC", text)))


def plain_name(name: str) -> str:
    """The same for `mask_index`, `Mask Index` and `maskIndex`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


@functools.lru_cache(256)
def request_fields(names: tuple[str, ...], text_column: str, native: bool) -> dict[str, str]:
    """For each request field among `names`, the name that it has there."""
    known = {plain_name(field): field for field in _READERS} | ({"model": "model"} if native else {})
    known[plain_name(text_column)] = "text"
    found: dict[str, str] = {}
    for name in names:
        if field := known.get(plain_name(name)):
            if field in found:
                raise InvalidRequest(f"Both {found[field]!r} and {name!r} would be read as {field!r}; rename one.")
            found[field] = name
    return found


def request_of(record: Record, options: Options) -> dict[str, Any]:
    """The request, for the engine to validate."""
    names = request_fields(tuple(record.fields), options.text_column, record.native)
    if "text" not in names:
        raise InvalidRequest(f"There is no field {options.text_column!r}. Name the text's field with --text-column.")
    request: dict[str, Any] = {"top_k": options.top_k}
    for field, name in names.items():
        value = record.fields[name]
        if isinstance(value, str) and field in _READERS:
            missing = _MISSING - {"none"} if field == "targets" else _MISSING  # There it is a word like any other.
            value = None if value.strip().casefold() in missing else _READERS[field](value.strip())
        if value is not None or field == "text":
            request[field] = value
    return request


def _number(cell: str) -> str:
    """Spreadsheets and pandas write 7 as 7.0, 7,0 or 7.00E+00. The engine reads the digits."""
    cell = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell):
        raise InvalidRequest(f"{cell!r} could be {cell[:-4]} or {cell[:-4]}000; write the digits alone.")
    if re.fullmatch(r"\d{1,9}([.,]\d{1,20})?([eE]\+?0*\d)?", cell, re.ASCII):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell


def _span(cell: str) -> list[str]:
    inside = unicodedata.normalize("NFKC", cell).strip("[]() ")
    return [_number(end) for end in re.split(r"\s*[,;:-]\s*|\s+", inside)]


def _targets(cell: str) -> object:
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        # pandas writes a list as Python does. Not a NumPy array's ['a' 'b'], which Python would read as ['ab'].
        if not re.search(r"""['"]\s+['"]""", cell):
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.literal_eval(cell)
    elif "|" in (joined := cell.replace("｜", "|")) or not re.search(r".[,;、，；\n].", cell):
        return [target.strip() for target in joined.split("|")]
    raise InvalidRequest(f"""Write 'targets' as 以外|意外 or as ["以外", "意外"], not as {cell[:60]!r}.""")


_READERS: dict[str, Callable[[str], object]] = {
    "mask_index": _number,
    "span": _span,
    "top_k": _number,
    "targets": _targets,
    "joint": _number,
}
