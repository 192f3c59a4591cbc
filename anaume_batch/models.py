"""Identifies the bundle or the store that a job runs, so that no answers of other models get mixed in."""

import hashlib
import json
import os
from pathlib import Path

from anaume.bundle.manifest import MANIFEST_FILE, read_manifest
from anaume.bundle.store import Store
from anaume.settings import StoreSettings


def is_store(folder: Path) -> bool:
    return not os.path.lexists(folder / MANIFEST_FILE) and bool(Store(folder).scan())


def checksum_of(folder: Path, settings: StoreSettings) -> str:
    """For a store, it covers every version, and all that decides which one a name means."""
    if not is_store(folder):
        return read_manifest(folder, check_files=False).checksum
    store = Store(folder)
    versions = [
        (each.id, read_manifest(each.folder, check_files=False).checksum, store.read_default(each.id.name))
        for each in store.scan()
    ]
    return hashlib.sha256(json.dumps([settings.default_model, versions]).encode()).hexdigest()
