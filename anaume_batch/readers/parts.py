"""Splits the input into parts, each of which is answered and saved as a whole."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from anaume_batch.errors import BatchError
from anaume_batch.options import Options
from anaume_batch.readers.costs import cost_of, is_costly
from anaume_batch.readers.inputs import InputFile, read_records
from anaume_batch.readers.records import Record, compact_json

# These sizes and the digest are part of the stored format. A change needs a new version of it, and a migration.
_PART_RECORDS, _PART_CHARS = 500, 200_000
# For the costly tasks: about a minute's work for BERT-base on two cores.
_PART_TOKENS = 60_000


@dataclass
class Part:
    number: int
    records: list[Record] = field(default_factory=list)

    def digest(self) -> bytes:
        """Hashes the parsed records, so the digest also changes if a release parses the same file differently."""
        lines = (compact_json([record.file, record.line, record.raw]) + "\n" for record in self.records)
        return hashlib.sha256("".join(lines).encode("utf-8", "surrogatepass")).digest()


def split_into_parts(files: Sequence[InputFile], options: Options) -> Iterator[Part]:
    part, chars, tokens = Part(0), 0, 0
    for record in read_records(files, options):
        part.records.append(record)
        chars += len(record.raw)
        tokens += cost_of(record, options) if is_costly(options) else 0
        if len(part.records) == _PART_RECORDS or chars >= _PART_CHARS or tokens >= _PART_TOKENS:
            yield part
            part, chars, tokens = Part(part.number + 1), 0, 0
    if part.records:
        yield part


@dataclass
class InputIndex:
    """The digest and size of each part, from a first pass over the whole input."""

    files: Sequence[InputFile]
    options: Options
    digests: list[bytes] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)

    def add(self, part: Part) -> None:
        self.digests.append(part.digest())
        self.sizes.append(len(part.records))

    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.digests)).hexdigest()

    def parts_except(self, saved: Collection[int]) -> Iterator[Part]:
        """Reads the input again, and checks that it has not changed."""
        parts = split_into_parts(self.files, self.options)
        for number, digest in enumerate(self.digests):
            part = next(parts, None)
            if number not in saved:
                if part is None or part.digest() != digest:
                    raise _changed()
                yield part
        if next(parts, None):
            raise _changed()


def _changed() -> BatchError:
    return BatchError("The input changed while the job was running. Put it back to resume, or pass --force.")
