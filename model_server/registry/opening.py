"""Makes a registry from the folder that the user named."""

import logging
import os
import sys
from pathlib import Path

from anaume.bundle.manifest import MANIFEST_FILE
from anaume.bundle.store import DEFAULT_MODEL_FILE, Store
from anaume.settings import StoreSettings
from model_server.model import Model
from model_server.registry.registry import Registry

log = logging.getLogger(__name__)


def open_bundle_or_store(root: Path, settings: StoreSettings, may_be_empty: bool = False) -> Registry:
    is_bundle = os.path.lexists(root / MANIFEST_FILE)
    bundles = [] if is_bundle else Store(root).scan()
    if not (bundles or (may_be_empty and not is_bundle and os.access(root, os.X_OK))):
        return Registry.of(Model.load(root, settings), settings)
    default_name = settings.default_model or _default_name(Store(root), {bundle.id.name for bundle in bundles})
    registry = Registry(Store(root), settings, default_name, settings.memory_budget)
    registry.start(bundles)
    return registry


def _default_name(store: Store, names: set[str]) -> str | None:
    if (saved := store.read_default_model()) in names:
        return saved
    if saved:
        log.warning("The store has no model %s, which its %s names.", saved, DEFAULT_MODEL_FILE)
    return min(names) if len(names) == 1 else None


def open_on_demand(root: Path, settings: StoreSettings) -> Registry:
    """A store's other models are loaded only when a request names them, as they are under a memory budget."""
    return open_bundle_or_store(
        root, settings.model_copy(update={"memory_budget": settings.memory_budget or sys.maxsize})
    )
