"""Writes parts to standard output, in order, as they arrive. It has JobFolder's methods, but cannot resume."""

import sys
from contextlib import nullcontext

from anaume_batch.errors import io_errors
from anaume_batch.writers.results import AnsweredPart, ErrorCount


class StandardOutput:
    def __init__(self) -> None:
        self.saved: set[int] = set()
        self.finished: ErrorCount | None = None
        self._descriptor, self._errors, self._next = sys.stdout.fileno(), ErrorCount(), 0
        self._waiting: dict[int, AnsweredPart] = {}

    def opened(self, identity: object) -> nullcontext[None]:
        return nullcontext()

    def save(self, part: AnsweredPart) -> None:
        self._waiting[part.number] = part
        while due := self._waiting.pop(self._next, None):
            # Not sys.stdout: after a failed write, Python would flush it again at exit and print a second error.
            with io_errors("write to standard output"), open(self._descriptor, "wb", closefd=False) as file:
                file.write(due.content)
            self._errors.add(due)
            self._next += 1

    def finish(self, join: object, parts: int) -> ErrorCount:
        return self._errors
