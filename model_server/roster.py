"""The models that can be asked for, and which one a name means."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from anaume.errors import Unavailable, UnknownModel
from model_server.store import Location, version_order

# Every try evicts sound models, so a broken one is tried ever more seldom.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5, 600
_MOST_LISTED = 20


class _Failure(NamedTuple):
    at: float
    wait: float


class Roster:
    def __init__(self, default_name: str | None, private: bool = False) -> None:
        """`default_name` answers requests that name no model. It is fixed, so that no load changes their meaning.

        If `private`, errors name no other model, since each caller may be allowed only its own.
        """
        self.default_name, self._private = default_name, private
        self._versions: dict[str, dict[str, Location]] = {}
        self._defaults: dict[str, str] = {}
        self._failures: dict[Location, _Failure] = {}

    def __iter__(self) -> Iterator[Location]:
        for name in sorted(self._versions):
            yield from self.versions(name)

    def __contains__(self, location: Location) -> bool:
        return self.lookup(location.name, location.version) == location

    def versions(self, name: str) -> list[Location]:
        """Lowest first."""
        return sorted(self._versions.get(name, {}).values(), key=lambda location: version_order(location.version))

    def find(self, asked: str | None) -> Location:
        """What `NAME`, `NAME:VERSION` or nothing means just now."""
        if asked is None and (asked := self.default_name) is None:
            raise UnknownModel(
                f"The request must name its 'model', unless ANAUME_DEFAULT_MODEL is set{self._choices()}."
            )
        name, _, version = (asked, "", None) if asked in self._versions else asked.rpartition(":")
        if location := self.lookup(name, version):
            return location
        raise UnknownModel(f"There is no model {asked[:200]!r}{self._choices()}.")

    def lookup(self, name: str, version: str | None) -> Location | None:
        """With no version, the default one, or its stand-in while it waits to be tried again."""
        if name not in self._versions:
            return None
        if version is not None:
            return self._versions[name].get(version)
        chosen = self._versions[name][self._defaults[name]]
        if not self._waits(chosen):
            return chosen
        return next((each for each in self._stand_ins(chosen) if not self._waits(each)), chosen)

    def add(self, location: Location) -> None:
        self._versions.setdefault(location.name, {})[location.version] = location
        self._defaults.setdefault(location.name, location.version)

    def remove(self, location: Location) -> None:
        name, stand_ins = location.name, self._stand_ins(location)
        del self._versions[name][location.version]
        self._failures.pop(location, None)
        if not stand_ins:
            del self._versions[name], self._defaults[name]
        elif self._defaults[name] == location.version:
            self.make_default(stand_ins[0])

    def make_default(self, location: Location) -> None:
        self._defaults[location.name] = location.version

    def note_failure(self, location: Location) -> None:
        if location in self:
            wait = 2 * last.wait if (last := self._failures.get(location)) else _FIRST_RETRY_SECONDS
            self._failures[location] = _Failure(time.monotonic(), min(wait, _LONGEST_RETRY_SECONDS))

    def note_success(self, location: Location) -> None:
        self._failures.pop(location, None)

    def check_worth_loading(self, locations: Iterable[Location]) -> None:
        for location in filter(self._waits, locations):
            raise Unavailable(f"{location.label} failed to load; the model server's log has the cause.")

    @property
    def cannot_answer(self) -> bool:
        """Whether it is meant to have a default model, and has none that loads, or no model at all."""
        if self.default_name is None:
            return False
        versions = self._versions.get(self.default_name.partition(":")[0])
        return all(location in self._failures for location in versions.values()) if versions else not self._versions

    def _waits(self, location: Location) -> bool:
        failure = self._failures.get(location)
        return failure is not None and time.monotonic() < failure.at + failure.wait

    def _stand_ins(self, location: Location) -> list[Location]:
        """Earlier versions first: a later one that is not the default is being held back."""
        versions = self.versions(location.name)
        place = versions.index(location)
        return versions[:place][::-1] + versions[place + 1 :]

    def _choices(self) -> str:
        if self._private:
            return ""
        labels = [location.label for location in self]
        listed = ", ".join(labels[:_MOST_LISTED]) or "none"
        return f"; this service has {listed}" + " and more" * (len(labels) > _MOST_LISTED)
