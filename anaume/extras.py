"""Turns a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from anaume.errors import AnaumeError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise AnaumeError(
            f"{purpose} needs the '{extra}' extra, and the module '{error.name}' is missing. "
            f"In a checkout of anaume, run: pip install '.[{extra}]'"
        ) from error
