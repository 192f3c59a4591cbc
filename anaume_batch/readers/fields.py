"""Builds a request from a record's fields, accepting the usual spellings of names and values."""

import ast
import functools
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from anaume.api.pipeline import read_parameters
from anaume.api.requests import plain_name
from anaume.api.tasks import REQUESTS
from anaume.errors import InvalidRequest
from anaume_batch.options import Options
from anaume_batch.readers.confusions import read_groups, split_list
from anaume_batch.readers.records import Record, TypedCell

# How R, pandas, databases and Excel write that there is no value.
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}
_MASK = re.compile(r"\[MASK\]|<mask>")
_BOOLEAN = TypeAdapter(bool)
_NUMERIC_FIELDS = (
    "mask_index",
    "top_k",
    "context",
    "weight",
    "threshold",
    "joint",
    "per_token",
    "whole_word",
    "approximate",
    "query",
)
# Any other field is the user's own. A name added to a task here would change what existing jobs make of such a field.
_TASK_FIELDS = {
    "fill": ("mask_index", "span", "top_k", "targets", "joint"),
    "score": ("method", "context", "top_k"),
    "rank": ("priors", "weight", "per_token", "method", "context"),
    "correct": ("confusions", "threshold"),
    "sparse": ("top_k",),
}
# So a later field is read only in a job that has its flag.
_FLAGGED_FIELDS = {
    "whole_word": "--whole-word",
    "approximate": "--approximate",
    "prefix": "--prefix ''",
    "protect": "--protect ''",
    "query": "--query",
}


def has_mask(text: str) -> bool:
    return bool(_MASK.search(unicodedata.normalize("NFKC", text)))


def count_masks(text: str) -> int:
    return len(_MASK.findall(unicodedata.normalize("NFKC", text)))


def option_fields(options: Options) -> tuple[str, ...]:
    """The request fields that a record can set in this job, besides its text and its model."""
    return _TASK_FIELDS[options.task] + tuple(field for field in _FLAGGED_FIELDS if field in options.defaults)


def request_fields(names: Iterable[str], text_column: str, options: Options, model_applies: bool) -> dict[str, str]:
    """For each request field among `names`, its spelling in `names`."""
    fields = option_fields(options) + (("model",) if model_applies else ())
    return _spellings(tuple(names), text_column, options.text_field, fields)


@functools.lru_cache(256)
def _spellings(names: tuple[str, ...], text_column: str, text_field: str, fields: tuple[str, ...]) -> dict[str, str]:
    known = {plain_name(field): field for field in fields}
    if plain_name(text_column) == "inputs" and "targets" in fields:
        # Hugging Face's and MLflow's forms, also as pandas.json_normalize flattens them.
        for group in ("parameters", "params"):
            known |= {group: "parameters", f"{group}.topk": "top_k", f"{group}.targets": "targets"}
    known[plain_name(text_column)] = text_field
    found: dict[str, str] = {}
    for name in names:
        if field := known.get(plain_name(name)):
            if field in found:
                raise InvalidRequest(f"Both {found[field]!r} and {name!r} would be read as {field!r}; rename one.")
            found[field] = name
    return found


def request_of(record: Record, options: Options) -> dict[str, Any]:
    """The record's request. It is not validated here, because the engine does that."""
    text_column = record.text_column or options.text_column
    names = request_fields(record.fields, text_column, options, record.model_field_applies or options.has_store)
    if options.text_field not in names:
        raise InvalidRequest(f"There is no field {options.text_column!r}. Name the text's field with --text-column.")
    request: dict[str, Any] = {}
    for field, name in names.items():
        value = record.fields[name]
        if isinstance(value, TypedCell) and value.fault and field not in _NUMERIC_FIELDS:
            raise InvalidRequest(value.fault)
        if isinstance(value, TypedCell) and field in _NUMERIC_FIELDS and value.value is not None and not value.is_date:
            value = value.value  # Its text may have zeros in front.
        elif field == "model" and not record.model_field_applies:
            value = None if str(value).strip().casefold() in _MISSING else str(value).strip()
        elif field == "prefix":  # It is text, so "None" and a space at its end count.
            value = None if value == "" else value
        elif isinstance(value, str) and field not in ("text", "texts", "model"):
            missing = _MISSING - {"none"} if field == "targets" else _MISSING  # "none" is a valid target.
            value = None if value.strip().casefold() in missing else _READERS.get(field, _object)(value.strip())
        if value is not None or field == options.text_field:
            request[field] = value
    if isinstance(request.get("texts"), str):
        request["texts"] = _texts(request["texts"], request.get("priors"))
    parameters = read_parameters(request.pop("parameters", None), names.get("parameters", ""))
    for field in parameters.keys() & request.keys():
        raise InvalidRequest(f"The record has {field!r} both in {names['parameters']!r} and beside it; keep one.")
    request |= parameters
    if options.whole_word and ("targets" in request or is_true(request.get("joint"))):
        request.setdefault("whole_word", False)  # The record has asked for another kind of fill.
    return {"task": options.task} | options.defaults | request


def note_on_missing_flag(records: Iterable[Record], options: Options) -> str | None:
    """A notice for the user, if a record looks like a request that this job does not make."""
    unset = REQUESTS[options.task].model_fields.keys() - options.defaults
    unread = {plain_name(field): field for field in _FLAGGED_FIELDS if field in unset}
    unread.pop(plain_name(options.text_column), None)
    for record in records:
        task = record.fields.get("task")
        if isinstance(task, str) and task in REQUESTS and task != options.task:
            return f"The field 'task' is only copied to the output. To {task} the records, pass --task {task}."
        for name, value in record.fields.items():
            if (field := unread.get(plain_name(name))) and (is_true if field in _NUMERIC_FIELDS else bool)(value):
                flag = _FLAGGED_FIELDS[field]
                return f"The field {name!r} is only copied to the output. To have it read, pass {flag}."
    return None


def is_true(value: object) -> bool:
    with suppress(ValidationError):
        return value is not None and _BOOLEAN.validate_python(value)
    return False


def _number(cell: str) -> str:
    """Spreadsheets and pandas write 7 as 7.0, 7,0 or 7.00E+00. This returns "7" for the engine to parse."""
    cell = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", cell):
        raise InvalidRequest(f"{cell!r} could be {cell[:-4]} or {cell[:-4]}000; write the digits alone.")
    if re.fullmatch(r"\d{1,9}([.,]\d{1,20})?([eE]\+?0*\d)?", cell, re.ASCII):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell


def _decimal(cell: str) -> str:
    """Many locales write 0.35 as 0,35."""
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace(",", ".")


def _span(cell: str) -> list[str]:
    inside = unicodedata.normalize("NFKC", cell).strip("[]() ")
    return [_number(end) for end in re.split(r"\s*[,;:-]\s*|\s+", inside)]


def _object(cell: str) -> object:
    """JSON, or a list or a dictionary as Python and pandas write it. Any other cell stays as it is."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # Skip a NumPy array such as ['a' 'b'], which Python would read as ['ab'].
    if not re.search(r"""['"]\s+['"]""", cell):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return json.loads(json.dumps(ast.literal_eval(cell)))
    return cell


def _targets(cell: str) -> object:
    if cell.startswith("[") and cell.endswith("]"):
        if (targets := _object(cell)) != cell:
            return targets
    elif "|" in (joined := cell.replace("｜", "|")) or not re.search(r".[,;、，；\n].", cell):
        return [target.strip() for target in joined.split("|")]
    raise InvalidRequest(f"""Write 'targets' as 以外|意外 or as ["以外", "意外"], not as {cell[:60]!r}.""")


def _texts(cell: str, priors: object) -> object:
    if not re.match(r"""\[\s*['"]""", listed := cell.strip()):
        entries = split_list(cell) if listed else []
        # Line breaks at the end only end the last line, unless there are priors for empty texts after it.
        has_priors = isinstance(priors, list) and len(priors) == len(entries)
        return entries if has_priors or not listed else split_list(cell.rstrip(" \r\n"))
    if (texts := _object(listed)) == listed:
        raise InvalidRequest(
            f"""Write 'texts' as ["one", "two"] or with a text on each line, not as {listed[:60]!r}."""
        )
    return texts


def _priors(cell: str) -> object:
    cell = unicodedata.normalize("NFKC", cell).removeprefix("'")  # As a CSV output has it, if it starts with a minus.
    if cell.startswith(("[", "(")):  # In a list, a comma is never a decimal one.
        return [_prior(each.strip("'\"")) for each in re.findall(r"[^\s,]+", cell.strip("[]()"))]
    entries = re.split(r"\s*[|;]\s*|,?\s+|,(?=[-+\u2212])", cell)
    has_no_decimal_commas = len(entries) == 1 and re.search(r"(?i)\.|inf|∞", cell)
    return [_prior(each) for each in (cell.split(",") if has_no_decimal_commas else entries)]


def _prior(entry: str) -> str:
    return _decimal(entry).replace("∞", "inf")


def _confusions(cell: str) -> object:
    return groups if isinstance(groups := _object(cell), list) else read_groups(cell, "'confusions'")


def _protect(cell: str) -> object:
    return strings if isinstance(strings := _object(cell), list) else [*filter(None, split_list(cell))]


_READERS: dict[str, Callable[[str], object]] = {
    "mask_index": _number,
    "span": _span,
    "top_k": _number,
    "targets": _targets,
    "joint": _number,
    "whole_word": _number,
    "method": str.casefold,
    "context": _number,
    "priors": _priors,
    "weight": _decimal,
    "per_token": _number,
    "approximate": _number,
    "confusions": _confusions,
    "protect": _protect,
    "threshold": _decimal,
    "query": _number,
}
