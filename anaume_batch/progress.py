"""How far a job has got, on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_LOG_EVERY_SECONDS = 30


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self.start("Reading the input", None)

    def start(self, stage: str, total: int | None, done: int = 0) -> None:
        """`stage` is what shows until records are counted, and throughout if there is no `total`."""
        self._stage, self._total, self._done = stage, total, done
        self._first: tuple[float, int] | None = None
        self._logged = time.monotonic()

    def advance(self, records: int) -> None:
        now = time.monotonic()
        self._done += records
        self._first = self._first or (now, self._done)  # Loading the model is no guide to the rate.
        if not self._console.is_terminal and now - self._logged >= _LOG_EVERY_SECONDS:
            self._logged = now
            self.say(self._status())

    def say(self, message: str) -> None:
        self._console.print(Text(message))

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._console.is_terminal:
            with Live(self, console=self._console, transient=True, redirect_stdout=False):
                yield
        else:
            yield

    def __rich__(self) -> Table:
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self._total, self._done, width=20), self._status())
        return row

    def _status(self) -> str:
        total, done, first = self._total, self._done, self._first
        if total is None or first is None:
            return f"{self._stage}: {done:,} records" if first else self._stage
        status = f"{done:,} of {total:,} records"
        if done > first[1] and (seconds := time.monotonic() - first[0]) > 0:
            rate = (done - first[1]) / seconds
            status += f", {rate:,.1f}/s, {timedelta(seconds=round((total - done) / rate))} left"
        return status
