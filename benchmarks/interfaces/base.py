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
    loads_model: bool = False
    """Whether each call starts by loading the model. That counts for small work, and is taken off for large work."""
