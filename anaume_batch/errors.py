"""Errors that end a job. A bad record does not end it: the record's error is written to the output."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from anaume.errors import AnaumeError

RESUME_HINT = "Run the same command to resume."


class BatchError(AnaumeError):
    """The job cannot start or go on. The parts that it has saved are kept."""


class NoTextColumn(BatchError):
    pass


class BackendStuck(BatchError):
    """A thread is stuck in the model, so the process must exit without waiting for its threads."""


@contextmanager
def io_errors(action: str) -> Iterator[None]:
    """Turns a disk, S3 or gzip error into a BatchError that says "Cannot ACTION"."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise BatchError(f"Cannot {action}: {cause.rstrip('.')}.") from None
