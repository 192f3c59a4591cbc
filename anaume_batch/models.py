"""Identifies the bundle or the store that a job runs, so that no answers of other models get mixed in."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from anaume.bundle.manifest import MANIFEST_FILE, Manifest, TracedModel, read_manifest
from anaume.bundle.store import Store
from anaume.settings import StoreSettings


def is_store(folder: Path) -> bool:
    return not os.path.lexists(folder / MANIFEST_FILE) and bool(Store(folder).scan())


def checksum_of(folder: Path, settings: StoreSettings) -> str:
    """Of these very files, which all the workers of one run must have."""
    return _digest(folder, settings, lambda manifest: manifest.checksum)


def model_of(folder: Path, settings: StoreSettings) -> TracedModel:
    """What a later run must have, which another trace of the same model has too."""
    identity = _digest(folder, settings, lambda manifest: manifest.identity)
    if is_store(folder):
        return TracedModel(identity, {}, None)
    manifest = read_manifest(folder, check_files=False)
    return TracedModel(identity, manifest.pins, manifest.precision)


def _digest(folder: Path, settings: StoreSettings, of_bundle: Callable[[Manifest], str]) -> str:
    """For a store, it covers every version, and all that decides which one a name means."""
    if not is_store(folder):
        return of_bundle(read_manifest(folder, check_files=False))
    store = Store(folder)
    versions = [
        (each.id, of_bundle(read_manifest(each.folder, check_files=False)), store.read_default(each.id.name))
        for each in store.scan()
    ]
    default_model = settings.default_model or store.read_default_model()
    return hashlib.sha256(json.dumps([default_model, versions]).encode()).hexdigest()
