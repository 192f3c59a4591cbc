"""Writes corrected pages, which differ from their input only in the corrections."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from anaume.api.correct import CorrectAnswer, Correction
from anaume.errors import ApiError, InvalidRequest
from anaume.pieces import corrected
from anaume_batch.readers.parts import Part
from anaume_batch.readers.records import Record
from anaume_batch.writers.base import Writer, saved_answer


class PageWriter(Writer):
    def header(self) -> bytes:
        return b"pages"  # It is never written. It tells this job's parts from those of any other format.

    def row(self, record: Record, outcome: bytes | ApiError) -> bytes:
        return saved_answer(outcome)

    def loss(self, record: Record, answer: bytes) -> ApiError | None:
        assert record.page
        for each in CorrectAnswer.model_validate_json(answer).corrections:
            if not _fits(each, record.page.encoding):
                return InvalidRequest(
                    f"{record.page.encoding} has no {each.replacement!r}, so the correction at character "
                    f"{each.start:,} is left out. Convert the page to UTF-8."
                )
        return None

    def join(self, rows: Iterable[bytes], parts: Iterable[Part]) -> Iterator[bytes]:
        """Yields each page whole."""
        for part, saved in zip(parts, rows, strict=True):
            yield from map(_content, part.records, saved.splitlines())


def _content(record: Record, outcome: bytes) -> bytes:
    """A bad page is copied as it is."""
    assert record.page
    content, mark, encoding = record.page
    made = [Correction(**each) for each in json.loads(outcome).get("corrections", [])]
    if not (made := [each for each in made if _fits(each, encoding)]):
        return content
    (text,) = record.fields.values()
    return mark + corrected(text, made).encode(encoding)


def _fits(correction: Correction, encoding: str) -> bool:
    with suppress(UnicodeError):
        return correction.replacement.encode(encoding).decode(encoding) == correction.replacement
    return False
