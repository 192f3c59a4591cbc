"""Makes a registry from the folder that the user named."""

import os
import sys
from pathlib import Path

from anaume.bundle.manifest import MANIFEST_FILE
from anaume.bundle.store import Store
from anaume.settings import StoreSettings
from model_server.model import Model
from model_server.registry.registry import Registry


def open_bundle_or_store(root: Path, settings: StoreSettings, may_be_empty: bool = False) -> Registry:
    is_bundle = os.path.lexists(root / MANIFEST_FILE)
    bundles = [] if is_bundle else Store(root).scan()
    if not (bundles or (may_be_empty and not is_bundle and os.access(root, os.X_OK))):
        return Registry.of(Model.load(root, settings), settings)
    names = {bundle.id.name for bundle in bundles}
    default_name = settings.default_model or (min(names) if len(names) == 1 else None)
    registry = Registry(Store(root), settings, default_name, settings.memory_budget)
    registry.start(bundles)
    return registry


def open_on_demand(root: Path, settings: StoreSettings) -> Registry:
    """A store's other models are loaded only when a request names them, as they are under a memory budget."""
    return open_bundle_or_store(
        root, settings.model_copy(update={"memory_budget": settings.memory_budget or sys.maxsize})
    )
