"""All that the registry knows about one version of a model, and the requests that hold it."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from anaume.bundle.store import StoredBundle
from model_server.model import Model

# Each try can evict working models, so a bundle that fails to load is tried less and less often.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5, 600


@dataclass(eq=False)
class Entry:
    bundle: StoredBundle
    model: Model | None = None
    """None unless it is in memory and may be lent to requests."""
    checksum: str | None = None
    """That of the bundle that has been served under its name."""
    size: int = 0
    leases: "set[Lease]" = field(default_factory=set)
    used_at: float = 0
    retired: bool = False
    """Whether it has been unloaded for good. Its last requests may still be running."""
    batch_failed: bool = False
    """Whether its latest batch raised."""
    retry_seconds: float = 0
    """Zero unless its latest load failed."""
    _retry_at: float = 0

    @property
    def awaits_retry(self) -> bool:
        return time.monotonic() < self._retry_at

    def note_loaded(self, model: Model, size: int) -> None:
        self.model, self.size, self.used_at = model, size, time.monotonic()
        self.checksum = model.manifest.checksum
        self.batch_failed, self.retry_seconds, self._retry_at = False, 0, 0

    def note_load_failed(self) -> None:
        self.retry_seconds = min(2 * self.retry_seconds or _FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._retry_at = time.monotonic() + self.retry_seconds

    async def wait_until_unused(self) -> None:
        while self.leases:
            await asyncio.wait([lease.ended for lease in self.leases])


class Lease:
    """One request's hold on its models. It gets them all at once, so two requests cannot deadlock."""

    def __init__(self, entries: Iterable[Entry], is_long: bool = False, retries_at_once: bool = False) -> None:
        self.entries, self.is_long, self.retries_at_once = list(dict.fromkeys(entries)), is_long, retries_at_once
        self.models: dict[Entry, Model] | None = None
        """None until it is granted."""
        self.error: Exception | None = None
        self.victims: list[Entry] = []
        """The models that it waits to evict."""
        self.asked_at = self.granted_at = time.monotonic()
        loop = asyncio.get_running_loop()
        self.settled: asyncio.Future[None] = loop.create_future()
        """Done once it no longer waits for its models, whether or not it got them."""
        self.ended: asyncio.Future[None] = loop.create_future()

    def grant(self) -> None:
        """Does nothing unless all of its models can be lent."""
        loaded = {entry: entry.model for entry in self.entries if entry.model and not entry.retired}
        if len(loaded) == len(self.entries) and not self.settled.done():
            self.models, self.granted_at = loaded, time.monotonic()
            for entry in loaded:
                entry.leases.add(self)
            self.settle()

    def settle(self, error: Exception | None = None) -> None:
        if not self.settled.done():
            self.error = error
            self.settled.set_result(None)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        for entry in self.models or ():
            entry.leases.discard(self)
            entry.used_at = time.monotonic()
        self.settle()
        self.ended.set_result(None)
