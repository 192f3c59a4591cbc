"""Which models are in memory. One is loaded or dropped at a time, and none is dropped while a request uses it."""

import asyncio
import ctypes
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from anaume.errors import BundleError, NoRoom
from model_server.model import Model
from model_server.store import Location

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Resident:
    model: Model
    size: int
    used_at: float = field(default_factory=time.monotonic)
    _users: int = 0
    _idle: asyncio.Event = field(default_factory=asyncio.Event)

    def take(self) -> None:
        self._users, self.used_at = self._users + 1, time.monotonic()
        self._idle.clear()

    def give_back(self) -> None:
        self._users, self.used_at = self._users - 1, time.monotonic()
        if not self._users:
            self._idle.set()

    @property
    def busy(self) -> bool:
        return self._users > 0

    async def drained(self) -> None:
        if self.busy:
            await self._idle.wait()


class Residence:
    """`admit` and `drop` are for whoever holds `turn`."""

    def __init__(self, load: Callable[[Location], Model], budget: int | None, evicts: bool) -> None:
        self.residents: dict[Location, Resident] = {}
        self.turn = asyncio.Lock()
        self.before_closing: Callable[[Model], Awaitable[None]] | None = None
        self._load, self._budget, self._evicts = load, budget, evicts

    async def admit(self, locations: Collection[Location], on_failure: Callable[[Location], None]) -> None:
        """Have all of these in memory together."""
        for location in locations:
            if location in self.residents:
                continue
            try:
                size = location.size()
                await self._make_room(size, location, keep=locations)
                self.residents[location] = Resident(await asyncio.to_thread(self._load, location), size)
            except NoRoom:
                raise
            except Exception as error:
                log.error("Cannot load %s. %s", location.label, error)
                on_failure(location)
                raise BundleError(str(error)) from error
            log.info("Loaded %s", location.label)

    async def drop(self, location: Location) -> None:
        if resident := self.residents.pop(location, None):
            await resident.drained()
            if self.before_closing:
                await self.before_closing(resident.model)
            await asyncio.to_thread(_release, resident.model)
            log.info("Unloaded %s", location.label)

    async def _make_room(self, size: int, newcomer: Location, keep: Collection[Location]) -> None:
        if self._budget is None:
            return
        movable = [location for location in self.residents if self._evicts and location not in keep]
        fixed = sum(resident.size for location, resident in self.residents.items() if location not in movable)
        if fixed + size > self._budget:
            raise NoRoom(
                f"{newcomer.label} takes {size / 1e6:,.1f} MB, and {(self._budget - fixed) / 1e6:,.1f} MB of the "
                "memory budget can be had. Use fewer models at once, or raise ANAUME_MEMORY_BUDGET."
            )
        while sum(resident.size for resident in self.residents.values()) + size > self._budget:
            victim = min(
                movable, key=lambda location: (self.residents[location].busy, self.residents[location].used_at)
            )
            movable.remove(victim)
            await self.drop(victim)


def _release(model: Model) -> None:
    model.close()
    if sys.platform == "linux":
        with suppress(AttributeError):  # glibc keeps freed weights for itself unless asked; musl has no such call.
            ctypes.CDLL(None).malloc_trim(0)
