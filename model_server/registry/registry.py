"""The registry finds the model that a name means, lends it to requests, and loads, switches and unloads models."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress

from anaume.api.service import StoredModel
from anaume.bundle.manifest import ModelId, read_manifest
from anaume.bundle.store import DEFAULT_FILE, Store, StoredBundle, version_order
from anaume.errors import BadBundle, BundleError, Conflict, DefaultVersion, NoRoom, Unavailable, UnknownModel
from anaume.settings import EngineSettings, StoreSettings
from model_server.model import Model
from model_server.registry.entry import Entry, Lease
from model_server.registry.memory import Memory
from model_server.registry.routing import Routing
from model_server.registry.stores import LoneBundle
from model_server.registry.turns import Turns

log = logging.getLogger(__name__)

_MOST_LISTED = 20


class Registry:
    """It has no asyncio lock, so it can be started on one event loop and then serve on another."""

    def __init__(
        self, store: Store, settings: EngineSettings, default_name: str | None, budget: int | None = None
    ) -> None:
        """`default_name` is for requests that name no model. It is fixed, so that no load changes their meaning."""
        self._store, self._settings, self._default_name = store, settings, default_name
        self._default_is_required = isinstance(settings, StoreSettings) and bool(settings.default_model)
        self._entries: dict[str, dict[str, Entry]] = {}
        self._default_versions: dict[str, Entry] = {}
        # On a multi-model endpoint, SageMaker chooses what to unload.
        self._memory = Memory(budget, not store.is_multi_model, self._read, self._before_closing, self._save_routing)
        self._changes, self._saves = Turns(), Turns()
        self.before_closing: Callable[[Model], Awaitable[None]] | None = None
        self.save_routing: Callable[[Routing], None] | None = None
        """Called on a thread after each change, and before a management call returns."""

    @classmethod
    def of(cls, model: Model, settings: EngineSettings) -> "Registry":
        store = LoneBundle(model.folder, model.id)
        registry = cls(store, settings, model.id.name)
        registry._add(entry := Entry(store.bundle, model))
        registry._memory.adopt(entry)
        return registry

    def start(self, bundles: Sequence[StoredBundle]) -> None:
        """Lists these versions and loads them. With a memory budget it loads only the default model."""
        for entry in (entries := [Entry(bundle) for bundle in bundles]):
            self._add(entry)
        for name in self._entries:
            self._default_versions[name] = self._first_default(name)
        for entry in entries if self._memory.budget is None else ():
            try:
                asyncio.run(self._load(entry))
            except BadBundle:
                if not self._holds_back_others(entry):
                    self._remove(entry)
        if entries and all(entry.retry_seconds for entry in self):
            raise BundleError(f"No bundle in {self._store.root} can be served; the log has each one's fault.")
        while entries and self._default_name and not (default := self.find(None)).model:
            _check_may_load([default])
            with suppress(BadBundle):  # `find` then gives another version.
                asyncio.run(self._load(default))

    def _first_default(self, name: str) -> Entry:
        """The saved default, or else the highest version below it. Later ones are being held back on purpose."""
        saved, listed = self._store.read_default(name), self._versions(name)
        if not saved or saved in self._entries[name]:
            return self._entries[name][saved] if saved else listed[-1]
        if earlier := [each for each in listed if _order(each) <= version_order(saved)]:
            log.warning("%s has no version %s, its saved default. Using %s.", name, saved, earlier[-1].bundle.id)
            return earlier[-1]
        folder = self._store.root.absolute() / name
        fault = (
            f"{name}:{saved} is the saved default, but it is not in the store, and a later version never takes its "
            f"place by itself. Put it back, or name another version in {folder / DEFAULT_FILE}."
        )
        if name == self._default_name:
            raise BundleError(fault)
        log.error("%s", fault)
        # Like any default that fails to load, it gets a 503 until its folder is back or another version is chosen.
        self._add(missing := Entry(StoredBundle(ModelId(name, saved), folder / saved)))
        missing.note_load_failed()
        return missing

    def resume(self, routing: Routing) -> None:
        """Starts where an earlier process left off, whatever else the store holds by now.

        A version that no longer loads stays listed, and is tried again as it would be after an eviction.
        """
        entries = [
            (Entry(StoredBundle(ModelId(each.name, each.version), self._store.root.absolute() / each.path)), each)
            for each in routing.models
        ]
        for entry, saved in entries:
            self._add(entry)
            if saved.default:
                self._default_versions[saved.name] = entry
        for entry, saved in entries:
            # Without a budget, only a failure keeps a version out of memory.
            if saved.loaded or self._memory.budget is None:
                try:
                    asyncio.run(self._load(entry))
                except (BadBundle, NoRoom):
                    if self._store.is_multi_model:  # SageMaker loads a model again when it gets a 404.
                        self._remove(entry)
        if self._all_failed():
            raise BundleError("None of its bundles can be served; the log has each one's fault.")

    @property
    def routing(self) -> Routing:
        models = [
            StoredModel(
                **entry.bundle.id._asdict(),
                # In full: through a store that is a link, a relative path with ".." would lead somewhere else.
                path=str(entry.bundle.folder),
                # A version that stands in for the default one must not take its place for good.
                default=self._default_versions[entry.bundle.id.name] is entry,
                loaded=bool(entry.model),
            )
            for entry in self
        ]
        return Routing(default_model=self._default_name, models=models)

    # Lookup

    def __iter__(self) -> Iterator[Entry]:
        return iter([entry for name in sorted(self._entries) for entry in self._versions(name)])

    @property
    def models(self) -> list[Model]:
        """Those in memory, with the default model first."""
        default = self._default()
        return [entry.model for entry in sorted(self, key=lambda entry: entry is not default) if entry.model]

    def find(self, asked: str | None) -> Entry:
        """The version that `NAME`, `NAME:VERSION` or None means just now."""
        if asked is None and (asked := self._default_name) is None:
            raise UnknownModel(
                f"The request must name its 'model', unless ANAUME_DEFAULT_MODEL is set{self._choices()}."
            )
        if entry := self._lookup(*self._parse(asked)):
            return entry
        raise UnknownModel(f"There is no model {asked[:200]!r}{self._choices()}.")

    def describe(self, entry: Entry) -> StoredModel:
        name, version = entry.bundle.id
        is_default, path = self._lookup(name, None) is entry, self._store.path_of(entry.bundle)
        return StoredModel(name=name, version=version, path=path, default=is_default, loaded=bool(entry.model))

    async def unlisted(self) -> list[StoredModel]:
        """The versions that are in the store, but are not being served."""
        bundles = [] if self._store.is_multi_model else await asyncio.to_thread(self._store.scan)
        return [self.describe(Entry(bundle)) for bundle in bundles if not self._lookup(*bundle.id)]

    def _parse(self, asked: str) -> tuple[str, str | None]:
        """A name or a version may itself have a colon, so a listed name decides where to split."""
        name, _, version = asked.rpartition(":")
        if name not in self._entries:
            name, _, version = asked.partition(":")
        return (asked, None) if asked in self._entries or ":" not in asked else (name, version)

    def _lookup(self, name: str, version: str | None) -> Entry | None:
        """With no version, the default one. While that waits to be loaded again, another version stands in."""
        if version is not None or name not in self._entries:
            return self._entries.get(name, {}).get(version or "")
        chosen = self._default_versions[name]
        if not chosen.awaits_retry:
            return chosen
        return next((entry for entry in self._fallbacks(chosen) if not entry.awaits_retry), chosen)

    def _default(self) -> Entry | None:
        return None if self._default_name is None else self._lookup(*self._parse(self._default_name))

    def _loaded(self) -> list[Entry]:
        return [entry for versions in self._entries.values() for entry in versions.values() if entry.model]

    def _versions(self, name: str) -> list[Entry]:
        """Lowest first."""
        return sorted(self._entries.get(name, {}).values(), key=_order)

    def _fallbacks(self, entry: Entry) -> list[Entry]:
        """The earlier versions, the latest first. A later one that is not the default is being held back on purpose."""
        versions = self._versions(entry.bundle.id.name)
        return versions[: versions.index(entry)][::-1]

    def _holds_back_others(self, entry: Entry) -> bool:
        """Whether it is the default, and only later versions could take its place."""
        name = entry.bundle.id.name
        return self._default_versions[name] is entry and len(self._entries[name]) > 1 and not self._fallbacks(entry)

    def _choices(self) -> str:
        if self._store.is_multi_model:  # Each caller there may be allowed to know of its own models only.
            return ""
        ids = [str(entry.bundle.id) for entry in self]
        listed = ", ".join(ids[:_MOST_LISTED]) or "none"
        return f"; this service has {listed}{' and more' if len(ids) > _MOST_LISTED else ''}"

    def _add(self, entry: Entry) -> None:
        name, version = entry.bundle.id
        self._entries.setdefault(name, {})[version] = entry
        self._default_versions.setdefault(name, entry)

    def _remove(self, entry: Entry) -> None:
        (name, version), fallbacks = entry.bundle.id, self._fallbacks(entry)
        del self._entries[name][version]
        if not self._entries[name]:
            del self._entries[name], self._default_versions[name]
        elif self._default_versions[name] is entry:
            self._default_versions[name] = fallbacks[0]

    # Health

    @property
    def lacks_default(self) -> bool:
        """Whether it should have a default model, but that is unloaded, or no version that it may mean will load."""
        if self._default_name is None:
            return False
        name, version = self._parse(self._default_name)
        if meant := self._default_versions.get(name) if version is None else self._lookup(name, version):
            return all(entry.retry_seconds for entry in [meant, *(self._fallbacks(meant) if version is None else [])])
        # A model that was the default only for being alone at the start may be replaced by one of another name.
        return self._default_is_required or not self._entries

    def note_batch(self, model: object, failed: bool) -> None:
        if isinstance(model, Model) and (entry := self._lookup(*model.id)) and entry.model is model:
            entry.batch_failed = failed

    def check_healthy(self) -> None:
        if self.lacks_default:
            raise Unavailable("The default model is unloaded, or failed to load; the model server's log has the cause.")
        if self._all_failed() and all(entry.awaits_retry for entry in self):  # Only a request makes it try again.
            raise Unavailable("Every model failed to load; the model server's log has the cause.")
        # One broken model among many must not take the others out of service.
        loaded = self._loaded()
        failing = [entry for entry in loaded if entry.batch_failed]
        if failing and (failing == loaded or self._default() in failing):
            raise Unavailable("The model failed its latest batch; the model server's log has the cause.")

    def _all_failed(self) -> bool:
        entries = (entry for versions in self._entries.values() for entry in versions.values())
        return bool(self._entries) and all(entry.retry_seconds for entry in entries)

    # Lending

    @asynccontextmanager
    async def using(self, find: Callable[[], Sequence[Entry]], is_long: bool = False) -> AsyncIterator[list[Model]]:
        """The models of the entries that `find` gives, which stay in memory until the block ends.

        If one fails to load, `find` is called again, and then gives another version or raises.
        A block that `is_long` does not get a model that waits to be evicted, since it would put the eviction off.
        """
        while True:
            with Lease(entries := find(), is_long) as lease:
                _check_may_load(lease.entries)
                await self._memory.settle(lease)
                if isinstance(lease.error, NoRoom):
                    raise lease.error
                if lease.models is not None:
                    yield [lease.models[entry] for entry in entries]
                    return

    # Changes

    async def load(self, asked: str, path: str | None) -> StoredModel:
        async def change() -> StoredModel:
            entry = await self._load_from_store(*self._parse_new(asked), path)
            described = self.describe(entry)
            await self._save_routing()
            return described

        return await asyncio.shield(self._changes.take(change))

    async def unload(self, asked: str) -> StoredModel:
        """Returns once the version's requests are answered and its memory is free. Other changes go on meanwhile."""

        async def change() -> "tuple[Entry, asyncio.Task[None]]":
            entry = self.find(asked)
            is_default = self.describe(entry).default or self._holds_back_others(entry)
            if is_default and len(self._entries[entry.bundle.id.name]) > 1:
                raise DefaultVersion(f"{entry.bundle.id} is the default version; make another the default first.")
            was_default = entry is self._default()
            self._remove(entry)
            if was_default:
                log.warning("Unloading %s, which answered the requests that name no model", entry.bundle.id)
            freed = self._memory.retire(entry)
            await self._save_routing()
            return entry, freed

        entry, freed = await asyncio.shield(self._changes.take(change))
        await asyncio.shield(freed)
        return self.describe(entry)

    async def set_default(self, asked: str) -> StoredModel:
        """A version that is in the store, but is not being served, is loaded first."""

        async def change() -> StoredModel:
            name, version = self._parse(asked)
            # Neither "ja:", from a script's unset variable, nor "ja:2/" is a version, but each leads to a folder.
            if self._lookup(name, version) or version == "" or "/" in (version or ""):
                await self._load(entry := self.find(asked))
            else:
                name, version = self._parse_new(asked)
                self._store.find(name, version, None)  # The name must be safe before its default is read.
                entry = await self._load_from_store(name, version or self._store.read_default(name), None)
            self._default_versions[entry.bundle.id.name] = entry
            log.info("%s is now the default version", entry.bundle.id)
            await self._save_routing()
            saved = await asyncio.to_thread(self._store.write_default, entry.bundle)
            return self.describe(entry).model_copy(update={"saved": saved})

        return await asyncio.shield(self._changes.take(change))

    def _parse_new(self, asked: str) -> tuple[str, str | None]:
        """SageMaker's names are opaque, so there a colon marks no version."""
        name, version = (asked, None) if self._store.is_multi_model else self._parse(asked)
        return name, version or None

    async def _load_from_store(self, name: str, version: str | None, path: str | None) -> Entry:
        bundle = self._store.find(name, version, path)
        listed = self._lookup(name, None if self._store.is_multi_model else bundle.id.version)
        if listed and (listed.bundle != bundle or listed.model):
            raise Conflict(f"{listed.bundle.id} is already loaded.")
        if listed:
            listed.checksum = None
        if stored := self._store.id_of(bundle):
            await asyncio.to_thread(self._hold_defaults, stored)
        await self._load(entry := listed or Entry(bundle))
        self._add(entry)
        return entry

    def _hold_defaults(self, tried: ModelId) -> None:
        """A fresh start takes the only model and its highest version, so the defaults must be saved before a trial."""
        if self._default_name not in (None, tried.name) and not self._default_is_required:
            self._store.hold_default_model(str(self._default_name))
        default = self._default_versions.get(tried.name)
        if default and version_order(tried.version) > _order(default):
            self._store.hold_default(default.bundle, tried)

    async def _load(self, entry: Entry) -> None:
        with Lease([entry], retries_at_once=True) as lease:
            await self._memory.settle(lease)
        if isinstance(lease.error, BundleError):
            raise BadBundle(f"{entry.bundle.id} was not loaded. {lease.error}")
        if lease.error:
            raise lease.error

    def _read(self, entry: Entry) -> Model:
        self._store.check(entry.bundle)
        manifest = read_manifest(folder := entry.bundle.folder)
        if entry.checksum not in (None, manifest.checksum):
            raise BundleError(
                f"{folder} was replaced after it had been served, so its answers would change under the same name. "
                "Give the new bundle a version of its own, or load it with a management call."
            )
        return Model.load(folder, self._settings, manifest, entry.bundle.id)

    async def _before_closing(self, model: Model) -> None:
        if self.before_closing:
            await self.before_closing(model)

    async def _save_routing(self) -> None:
        if save := self.save_routing:
            await self._saves.take(lambda: asyncio.to_thread(save, self.routing))


def _order(entry: Entry) -> tuple[bool, list[tuple[int, str]]]:
    return version_order(entry.bundle.id.version)


def _check_may_load(entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.awaits_retry:
            raise Unavailable(f"{entry.bundle.id} failed to load; the model server's log has the cause.")
