"""Shows the progress of a trace."""

import time

from rich.console import Console
from rich.text import Text


class Steps:
    """A line on standard error for each step. Not a spinner, which would fight the download bars."""

    def __init__(self) -> None:
        self._console, self._started = Console(stderr=True, soft_wrap=True), time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def start(self, step: str) -> None:
        self._console.print(Text.assemble((f"{self.elapsed:4.0f} s  ", "dim"), step))
