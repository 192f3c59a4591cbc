"""Identifies a bundle by what it was traced from. Its own files will not do: the probes and many weights are computed,
so their last digits vary with the CPU, the threads and the libraries.

Saved jobs hold fingerprints. A change to what goes into one would stop them from resuming on another machine.
"""

import hashlib
import json

from anaume.bundle.manifest import Manifest, sha256_of
from tracing.sources.source import ADAPTER_FILES, TOKENIZER_FILES, Source, files_in, matching
from tracing.sources.weights import parts_of


def content_of(model: Source, tokenizer: Source | None) -> list[object]:
    """Take it while the sources are open."""
    layers = [model, model.base] if model.base else [model]
    found = [_commit_or_files(each, ["config.json", *TOKENIZER_FILES, *ADAPTER_FILES]) for each in layers]
    named = [] if layers[-1].on_hub else model.fetch_weights()
    # An index is the same whatever numbers its shards hold, and it may be the only file that the user named.
    weights = dict.fromkeys(
        [*named, *(part for each in named for part in parts_of(each, model.origin) if part.exists())]
    )
    return [found, [*map(sha256_of, weights)], tokenizer and _commit_or_files(tokenizer, TOKENIZER_FILES)]


def fingerprint_of(manifest: Manifest, content: list[object], calibration: list[str]) -> str:
    """The target is left out, since a job may move between a CPU and a GPU."""
    choices = manifest.label, manifest.precision, manifest.max_tokens
    tokenizer = manifest.tokenizer.model_dump(exclude_defaults=True)
    return hashlib.sha256(json.dumps([content, choices, tokenizer, calibration], sort_keys=True).encode()).hexdigest()


def _commit_or_files(source: Source, patterns: list[str]) -> object:
    if source.on_hub:
        return source.commit
    return {name: sha256_of(path) for name, path in matching(files_in(source.folder), patterns).items()}
