"""What an interface is, to this benchmark."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import anaume
from benchmarks.interfaces.tasks import TASKS, Gist, Request, Task
from tests.support.services import Service

CLIENTS = 32
NO_CACHE = {"ANAUME_CACHE_SIZE": "0"}


class Subject(NamedTuple):
    """One bundle, ready to answer in every way."""

    bundle: Path
    name: str
    service: Service
    client: anaume.Client
    loaded: anaume.LocalModel


Ask = Callable[[Subject, Task, list[Request]], list[Gist]]
"""Gets every request answered, as a user of the interface would."""


class Interface(NamedTuple):
    ask: Ask
    tasks: Collection[str] = TASKS
    sizes: Collection[str] = ("small", "large")
    without_start_up: Callable[[Subject, Task, list[Request]], tuple[list[Gist], float]] | None = None
    """If each call loads the model: like `ask`, and it gives the seconds of the rest too. Large work uses this."""
