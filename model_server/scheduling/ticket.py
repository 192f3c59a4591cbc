"""A request and a model, as the queue sees them."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from anaume.callers import UNNAMED, Caller
from model_server.passes import Results
from model_server.scheduling.packing import Packed, Packer
from model_server.scheduling.speed import Speed


class Runner(Protocol):
    packer: Packer
    speed: Speed
    concurrency: int
    spare: int

    def run(self, packed: Packed) -> Results: ...


class Terms(NamedTuple):
    """Whom a request is for, and by when."""

    caller: Caller = UNNAMED
    timeout: float = math.inf
    deadline: float = math.inf
    """On the engine's clock. It is `timeout` seconds after the request reached the service."""


NO_TERMS = Terms()


class Lane(NamedTuple):
    """At each model, a caller has one lane for interactive requests and one for bulk."""

    caller: Caller
    is_bulk: bool


@dataclass(eq=False)
class Ticket:
    terms: Terms = NO_TERMS
    is_bulk: bool = False
    tokens: dict[Runner, int] = field(default_factory=dict)
    """What each model has yet to read for it."""
    size: int = 0
    """The room that it asks for, in tokens. A large answer needs more than the model reads for it."""
    number: int = field(default_factory=itertools.count().__next__)
    """Its place in the order of arrival."""
    queue_seconds: float = 0
    model_seconds: float = 0

    @property
    def lane(self) -> Lane:
        return Lane(self.terms.caller, self.is_bulk)
