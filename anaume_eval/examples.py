"""Reads a data file, in any format of a batch job, as requests with their right answers."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anaume.api.requests import check_text, parse_request, plain_name
from anaume.api.tasks import REQUESTS
from anaume.errors import AnaumeError, InvalidRequest
from anaume_batch.options import Options
from anaume_batch.progress import Progress
from anaume_batch.readers.fields import note_on_missing_flag, request_of
from anaume_batch.readers.inputs import find_input_files, read_records
from anaume_batch.readers.records import Record, TypedCell

_SHOWN = 5


@dataclass(frozen=True)
class Example:
    place: str
    """Such as "line 7"."""
    fields: dict[str, Any]
    """Its request, as a client would send it."""
    request: Any
    """The same, validated, with every default."""
    answer: str
    """The right result. For a fill with several blanks, it has a line for each."""


@dataclass(frozen=True)
class BadRecord:
    place: str
    error: str


def read_examples(
    data: str, options: Options, progress: Progress, answer_column: str | None = "answer"
) -> tuple[list[Example], list[BadRecord]]:
    """Every record is in one of the two lists, and the first is never empty. No `answer_column` means no answers."""
    examples, bad, names, hint = [], [], dict[str, None](), None
    flagged: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(prefix="anaume-") as scratch:
        files = find_input_files(data, options, None, Path(scratch))
        for record in read_records(files, options):
            names |= dict.fromkeys(record.fields)
            hint = hint or note_on_missing_flag([record], options)
            place = record.place.encode("utf-8", "backslashreplace").decode()  # A file's name may not be valid UTF-8.
            try:
                fields = _fields(record, options)
                request = parse_request(REQUESTS[options.task], fields)
                # Validation copies values, and a copy of a profile for each record would fill the memory.
                for name in (name for name, value in options.defaults.items() if fields[name] is value):
                    setattr(request, name, flagged.setdefault(name, getattr(request, name)))
                examples.append(Example(place, fields, request, _answer(record, options, answer_column)))
            except InvalidRequest as error:
                bad.append(BadRecord(place, str(error)))
    for note in filter(None, [*(file.note for file in files), hint]):
        progress.say(note)
    if answer_column and names and plain_name(answer_column) not in map(plain_name, names):
        advice = " To measure texts that have no answers, give --task score." if options.task == "fill" else ""
        raise AnaumeError(
            f"{data} has no column or field {answer_column!r} for the right answers; it has "
            f"{', '.join(map(repr, names))[:200]}. Name it with --answer-column.{advice}"
        )
    if not examples:
        raise AnaumeError(f"{data} has no record that can be used.\n{describe_bad(bad)}".strip())
    return examples, bad


def describe_bad(bad: list[BadRecord], what: str = "bad") -> str:
    """How many there are, and the first few. It is empty if there are none."""
    if not bad:
        return ""
    lines = [f"{len(bad):,} {'record is' if len(bad) == 1 else 'records are'} {what}, and left out:"]
    lines += [f"  {each.place}: {each.error}" for each in bad[:_SHOWN]]
    return "\n".join(lines + ([f"  and {len(bad) - _SHOWN:,} more"] if len(bad) > _SHOWN else []))


def _fields(record: Record, options: Options) -> dict[str, Any]:
    if record.problem:
        raise InvalidRequest(record.problem)
    # The command chooses the models, whatever model a record from a log of requests may name.
    return request_of(record, options) | {"model": None}


def _answer(record: Record, options: Options, column: str | None) -> str:
    if column is None:
        return ""
    found = [value for name, value in record.fields.items() if plain_name(name) == plain_name(column)]
    if len(found) > 1:
        raise InvalidRequest(f"Several fields would be read as {column!r}; rename all but one.")
    if not found or (answer := found[0]) is None:
        raise InvalidRequest(f"There is no {column!r}.")
    if isinstance(answer, TypedCell) and answer.fault:
        raise InvalidRequest(answer.fault)
    if options.task == "fill":
        answer = _words(answer)
    if not isinstance(answer, str):
        raise InvalidRequest(f"{column!r} must be the right text, as a string.")
    check_text(answer, repr(column))
    return str(answer)


def _words(answer: object) -> object:
    """A blank may hide a number, and several blanks have a list."""
    if isinstance(answer, str) and answer.startswith('["'):
        with suppress(ValueError, RecursionError):
            answer = json.loads(answer)
    words = answer if isinstance(answer, list) else [answer]
    return "\n".join(map(str, words)) if all(isinstance(word, str) or type(word) is int for word in words) else answer
