"""Failures of a whole job. A bad record is not one: its error goes in the output."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from anaume.errors import AnaumeError

RESUME_HINT = "Run the same command to resume."


class BatchError(AnaumeError):
    """The job cannot start or go on. The parts that it has saved are kept."""


class BackendStuck(BatchError):
    """A thread is stuck in the model, so an ordinary exit would wait for ever."""


@contextmanager
def doing(action: str) -> Iterator[None]:
    """Says what was being done when a disk, S3 or gzip failed."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise BatchError(f"Cannot {action}: {cause.rstrip('.')}.") from None
