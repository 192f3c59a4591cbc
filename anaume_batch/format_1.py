"""Judges a job that 0.2.0 or earlier saved. Those versions read some inputs otherwise, and got some answers wrong."""

import csv
import io
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass

from anaume.errors import InvalidRequest
from anaume_batch.readers.fields import request_of
from anaume_batch.readers.inputs import read_records
from anaume_batch.readers.parts import InputIndex
from anaume_batch.readers.records import Record
from anaume_batch.readers.tables import Header
from anaume_batch.writers.base import WholeFileWriter, Writer
from anaume_batch.writers.formats import CsvWriter
from anaume_batch.writers.results import AnsweredPart

# Half of the UTF-16 units that Excel allows in a cell, as a character can take two.
_LONG_CELL = 16_383
# In a row of a score job's CSV, not counting a store's `model` column.
_UNKNOWN_TOKENS_FROM_END = 9


@dataclass(frozen=True)
class Format1:
    index: InputIndex
    writer: Writer
    checksum: str
    """What those versions knew this run's model by."""

    def may_have_read_otherwise(self) -> bool:
        """If so, another digest of the records does not show that the input has changed."""
        files, options = self.index.files, self.index.options
        if options.task == "rank" or any(not isinstance(file.layout, str | Header) for file in files):
            return True  # Empty texts to rank were dropped, a workbook's cells rounded, and Parquet's index lost.
        return any("Infinity" in record.raw for record in read_records(files, options))

    def sound_parts(
        self, saved: Collection[int], load: Callable[[int], AnsweredPart | None], same_header: bool
    ) -> set[int]:
        """Of a job with the same records, the parts that this version would have saved too."""
        if isinstance(self.writer, CsvWriter) and not same_header:
            return set()
        parts = self.index.parts_except(set(range(len(self.index.sizes))) - set(saved))
        return {part.number for part in parts if (each := load(part.number)) and self._is_sound(part.records, each)}

    def _is_sound(self, records: list[Record], part: AnsweredPart) -> bool:
        options = self.index.options
        if options.whole_word:  # The search was not pruned, so it gave other lists and shares.
            return False
        if options.task != "fill" and not all(map(self._has_plain_texts, records)):
            return False
        if options.task == "rank" and part.bad:  # A prior of minus infinity was refused.
            return False
        if isinstance(self.writer, WholeFileWriter):  # A record that a workbook cuts short was not counted as bad.
            saved = zip(records, part.content.splitlines(), strict=True)
            if any(self.writer.loss(record, line) for record, line in saved if not line.startswith(b'{"error"')):
                return False
        if not isinstance(self.writer, CsvWriter):
            return options.task not in ("score", "rank") or b'"unknown":true' not in part.content
        rows = list(csv.reader(io.StringIO(part.content.decode(), newline="")))
        if any(len(cell) > _LONG_CELL or "\ufffd" in cell for row in rows for cell in row):
            return False  # It may have been cut, or have had characters replaced.
        column = -_UNKNOWN_TOKENS_FROM_END - options.has_store
        return options.task != "score" or all(row[column] in ("", "0") for row in rows)

    def _has_plain_texts(self, record: Record) -> bool:
        """Empty texts, and characters that a tokenizer drops, used to cost nothing."""
        try:
            texts = request_of(record, self.index.options)[self.index.options.text_field]
        except InvalidRequest:
            return True
        return all(
            any(map(str.isalnum, text))
            and "\ufffd" not in text
            and not {"Co", "Cn"} & {*map(unicodedata.category, text)}
            for text in (texts if isinstance(texts, list) else [texts])
            if isinstance(text, str)
        )
