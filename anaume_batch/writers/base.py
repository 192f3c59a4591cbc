"""The Writer contract, and what the formats with columns share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any

from anaume.errors import ApiError
from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.fields import request_of
from anaume_batch.readers.parts import Part
from anaume_batch.readers.records import Record
from anaume_batch.writers.columns import COLUMNS
from anaume_batch.writers.columns import Json as Json

_MAX_COLUMNS = 16_384  # Excel's limit.
_CHUNK_BYTES = 1 << 20


class Writer(ABC):
    def scan(self, records: Iterable[Record]) -> None:  # noqa: B027
        """Is given every record before any is written, so that the writer can choose its columns."""

    def header(self) -> bytes:
        return b""

    @abstractmethod
    def row(self, record: Record, outcome: bytes | ApiError) -> bytes:
        """What is saved of a record. `outcome` is the engine's JSON, or the record's error."""

    def loss(self, record: Record, answer: bytes) -> ApiError | None:
        """Says what the format cannot hold of an answered record. The record then counts as bad."""
        return None

    def join(self, rows: Iterable[bytes], parts: Iterable[Part]) -> Iterator[bytes]:
        """The output, from each part's saved rows. `parts` reads the input again, if it is used."""
        yield self.header()
        yield from rows


class TableWriter(Writer):
    """Its columns are the user's own, the record's place, the answer's, and the error's."""

    def __init__(self, options: Options) -> None:
        self._options, self._answer, self._several_files = options, COLUMNS[options.task](), False
        self._columns: dict[str, None] = {}

    def scan(self, records: Iterable[Record]) -> None:
        for record in records:
            self._columns |= dict.fromkeys(record.fields)
            self._several_files |= record.file is not None
            with suppress(ApiError, ValueError, TypeError, OverflowError):  # A bad record gets its error later.
                self._answer.scan(request_of(record, self._options))
        if len(self._columns) + len(self._own_names()) > _MAX_COLUMNS:
            raise BatchError(
                f"The input's different fields would need over {_MAX_COLUMNS:,} columns of a table. Write .jsonl."
            )

    def _answer_names(self) -> list[str]:
        return [*self._answer.names(), *["model"] * self._options.has_store]

    def _answer_cells(self, record: Record, answer: Json) -> Json:
        return self._answer.cells(request_of(record, self._options), answer) | {"model": answer["model"]}

    def _own_names(self) -> list[str]:
        """anaume's columns, before any is renamed."""
        return [*["file"] * self._several_files, "line", *self._answer_names(), "error", "code", "raw"]

    def _own_cells(self, record: Record, outcome: Json) -> list[Any]:
        cells = {"file": record.file, "line": record.line, "raw": record.raw if record.problem else None}
        cells |= outcome if "error" in outcome else self._answer_cells(record, outcome)
        return [*map(cells.get, self._own_names())]

    def _names(self) -> list[str]:
        ours, theirs = self._own_names(), {name.casefold() for name in self._columns}
        for index, name in enumerate(ours):
            while name in theirs:
                name = ours[index] = f"anaume_{name}"
        return [*self._columns, *ours]


class WholeFileWriter(TableWriter):
    """For a format whose parts cannot simply be joined. It saves the answers alone, and builds the file at the end."""

    def header(self) -> bytes:
        return json.dumps(self._names()).encode()

    def row(self, record: Record, outcome: bytes | ApiError) -> bytes:
        return saved_answer(outcome)

    def join(self, rows: Iterable[bytes], parts: Iterable[Part]) -> Iterator[bytes]:
        answered = (
            list(zip(part.records, map(json.loads, saved.splitlines()), strict=True))
            for part, saved in zip(parts, rows, strict=True)
        )
        with TemporaryFile() as file:  # The libraries seek, which an upload to S3 cannot.
            self._build(file, answered)
            file.seek(0)
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    @abstractmethod
    def _build(self, file: IO[bytes], parts: Iterable[list[tuple[Record, Json]]]) -> None: ...


def saved_answer(outcome: bytes | ApiError) -> bytes:
    return (json.dumps(error_of(outcome)).encode() if isinstance(outcome, ApiError) else outcome) + b"\n"


def error_of(error: ApiError) -> Json:
    return {"error": str(error), "code": error.code}
