"""The models that can be asked for, and which one a name means."""

import time
from collections.abc import Iterable, Iterator

from anaume.errors import Unavailable, UnknownModel
from model_server.store import Location, version_order

_RETRY_SECONDS = 30
_MOST_LISTED = 20


class Roster:
    def __init__(self, default_name: str | None, private: bool = False) -> None:
        """`default_name` answers requests that name no model. It is fixed, so that no load changes their meaning.

        If `private`, errors name no other model, since each caller may be allowed only its own.
        """
        self.default_name, self._private = default_name, private
        self._versions: dict[str, dict[str, Location]] = {}
        self._defaults: dict[str, str] = {}
        self._failed_at: dict[Location, float] = {}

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
        """With no version, the default one; if that failed to load, the highest that has not."""
        if name not in self._versions:
            return None
        if version is not None:
            return self._versions[name].get(version)
        chosen = self._versions[name][self._defaults[name]]
        if chosen not in self._failed_at:
            return chosen
        return next((each for each in reversed(self.versions(name)) if each not in self._failed_at), chosen)

    def add(self, location: Location) -> None:
        self._versions.setdefault(location.name, {})[location.version] = location
        self._defaults.setdefault(location.name, location.version)

    def remove(self, location: Location) -> None:
        name = location.name
        del self._versions[name][location.version]
        self._failed_at.pop(location, None)
        if not self._versions[name]:
            del self._versions[name], self._defaults[name]
        elif self._defaults[name] == location.version:
            self.make_default(self.versions(name)[-1])

    def make_default(self, location: Location) -> None:
        self._defaults[location.name] = location.version

    def note_failure(self, location: Location) -> None:
        if location in self:
            self._failed_at[location] = time.monotonic()

    def note_success(self, location: Location) -> None:
        self._failed_at.pop(location, None)

    def check_worth_loading(self, locations: Iterable[Location]) -> None:
        """Every try evicts sound models, so a broken one is not tried for each request."""
        for location in locations:
            if location in self._failed_at and time.monotonic() - self._failed_at[location] < _RETRY_SECONDS:
                raise Unavailable(f"{location.label} failed to load; the model server's log has the cause.")

    def _choices(self) -> str:
        if self._private:
            return ""
        labels = [location.label for location in self]
        listed = ", ".join(labels[:_MOST_LISTED]) or "none"
        return f"; this service has {listed}" + " and more" * (len(labels) > _MOST_LISTED)
