"""A bundle in memory: its tokenizer and backend, checked and ready to run batches."""

import ctypes
import itertools
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from anaume.api.service import ModelInfo
from anaume.bundle.files import QUERY_WEIGHTS_FILE
from anaume.bundle.manifest import Manifest, ModelId, Verification, read_manifest
from anaume.bundle.probes import Probe, read_probes
from anaume.errors import AnaumeError, BundleError
from anaume.settings import EngineSettings
from model_server import self_check
from model_server.backends import load_backend
from model_server.backends.base import Backend, Floats, Ints, Scores
from model_server.passes import Pass, greatest
from model_server.scheduling.packing import Packed, Packer
from model_server.scheduling.speed import Speed
from model_server.text.tokenizer import Tokenizer


class Model:
    def __init__(
        self, folder: Path, manifest: Manifest, backend: Backend, settings: EngineSettings, fallback: str | None = None
    ) -> None:
        self.fallback = fallback
        self.id = ModelId(manifest.name, manifest.version)
        """What requests call it. In a store, its folders' names replace the manifest's."""
        self.cache_prefix = uuid.uuid4().bytes
        """A random prefix for its cache keys. The id would not do, since it can be used again for other weights."""
        self.folder, self.manifest, self.backend, self._settings = folder, manifest, backend, settings
        self.concurrency, self.spare = backend.concurrency, backend.spare
        self.tokenizer = Tokenizer(folder, manifest.tokenizer)
        self.packer = Packer(backend.shapes, settings.batch_tokens)
        self.speed = Speed(0)
        self.probes = read_probes(folder)
        has_table = QUERY_WEIGHTS_FILE in manifest.files
        self.query_weights: Floats | None = np.load(folder / QUERY_WEIGHTS_FILE) if has_table else None
        # Some checkpoints round their output layer up, beyond the last token.
        unnamed = range(len(self.tokenizer.labels), manifest.vocabulary_size)
        spec = manifest.tokenizer
        self._never_offered = np.array(sorted({*spec.special_ids, *spec.byte_ids, *unnamed}), np.int64)

    @classmethod
    def load(
        cls, folder: Path, settings: EngineSettings, manifest: Manifest | None = None, model_id: ModelId | None = None
    ) -> "Model":
        """Refuses a bundle that is damaged, or that answers wrongly on this machine."""
        written = _write_times(folder)
        manifest = manifest or read_manifest(folder)
        try:
            backend, fallback = load_backend(folder, manifest, settings)
            with ExitStack() as on_failure:
                on_failure.callback(backend.close)
                model = cls(folder, manifest, backend, settings, fallback)
                model.id = model_id or model.id
                model.self_check()
                model.speed = Speed(model._time_a_batch())
                now = _write_times(folder)
                # Such a file may have been read after its hash was checked.
                if changed := [name for name in manifest.files if now.get(name) != written.get(name)]:
                    raise BundleError(f"{folder / changed[0]} changed while it was being loaded. Load it again.")
                on_failure.pop_all()
        except AnaumeError:
            raise
        except Exception as error:  # Each runtime has exception types of its own.
            traced_with = ", ".join(f"{name} {version}" for name, version in manifest.libraries.items())
            raise BundleError(f"Cannot run {folder}, traced with {traced_with}: {error}") from error
        return model

    def close(self) -> None:
        """Frees the memory now, whatever still refers to this model."""
        self.backend.close()
        del self.tokenizer
        if sys.platform == "linux":
            with suppress(AttributeError):  # glibc keeps freed memory unless it is asked. musl has no such call.
                ctypes.CDLL(None).malloc_trim(0)

    def run(self, packed: Packed) -> dict[Pass, list[Scores]]:
        """A pass gets no scores at all if they are not finite, although those of other passes are."""
        results = self._forward(packed, self._never_offered)
        spoiled = [each for each, scores in results.items() if not _are_finite(scores)]
        if spoiled and not _are_finite(*self.scores([self_check.probe_pass(self.probes[0], plain=True)])):
            raise FloatingPointError("The backend gives scores that are not finite, even for a probe.")
        for each in spoiled:  # A NaN spreads through attention to the other texts in its row, so each runs alone.
            scores = self._forward(self.packer.pack([each]), self._never_offered)[each]
            results[each] = scores if _are_finite(scores) else []
        return results

    def scores(self, passes: Sequence[Pass]) -> list[list[Scores]]:
        """For checks: runs the passes with no queue, and lets special tokens be among the best."""
        results = {key: each for packed in self.packer.pack_all(passes) for key, each in self._forward(packed).items()}
        return [results[each] for each in passes]

    def log_probabilities(self, passes: Sequence[Pass]) -> list[Floats]:
        """For checks: each pass's whole distributions, as [masks, vocabulary]."""
        whole = [replace(each, top_k=0, named=range(self.manifest.vocabulary_size)) for each in passes]
        return [np.stack([scores.named for scores in each]) for each in self.scores(whole)]

    def self_check(self, thorough: bool = False) -> Verification:
        """Replays the bundle's probes in every shape on every replica, which also warms them up."""
        self_check.check_tokens(self.probes, self.tokenizer, self.folder)
        checked: list[tuple[Probe, list[Scores]]] = []
        for shapes in [[shape] for shape in self.backend.shapes] or [[]]:
            fitting = [probe for probe in self.probes if not shapes or len(probe.ids) <= shapes[0][1]]
            chosen = fitting if thorough else self_check.for_start_up(fitting)
            probes = {self_check.probe_pass(probe): probe for probe in chosen}
            for packed in Packer(shapes, self.packer.capacity).pack_all(list(probes)):
                for _ in range(self.concurrency):
                    results = [(probes[each], scores) for each, scores in self._forward(packed).items()]
                    self_check.check_scores(results, self.backend.precision, self.folder)
                    checked += results
        if self.backend.precision == "fp32":  # A shortlist is used only for a few masks, so run one probe alone.
            plain = self.scores([self_check.probe_pass(self.probes[0], plain=True)])
            self_check.check_scores([(self.probes[0], plain[0])], "fp32", self.folder)
        return self_check.measure(checked)

    def info(self) -> ModelInfo:
        manifest = self.manifest
        return ModelInfo(
            **self.id._asdict(),
            **manifest.model_dump(include={"source", "revision", "architecture", "target", "max_tokens", "notice"}),
            precision=self.backend.precision,
            backend=self.backend.name,
            device=self.backend.device,
            fallback=self.fallback,
            threads=self._settings.threads,
            mask_token=manifest.tokenizer.mask_token,
            mecab_dictionary=manifest.tokenizer.mecab.dictionary if manifest.tokenizer.mecab else None,
            verification=manifest.verification.model_dump() if manifest.verification else {},
        )

    def _time_a_batch(self) -> float:
        """The seconds that each token takes in a full batch, once every replica is at work."""
        passes = [self_check.probe_pass(probe, plain=True) for probe in self.probes if probe.text]
        count = 1 + self.packer.capacity // min(len(each.ids) for each in passes)
        packed = self.packer.pack([*map(replace, itertools.islice(itertools.cycle(passes), count))])
        started = time.perf_counter()
        self._forward(packed)
        return (time.perf_counter() - started) / packed.tokens / self.concurrency

    def _forward(self, packed: Packed, excluded: Sequence[int] | Ints = ()) -> dict[Pass, list[Scores]]:
        if packed.passes[0].is_pooled:
            rows = zip(packed.passes, self.backend.pool(packed.batch()), strict=True)
            return {each: [Scores(ids := greatest(row, each.top_k), row[ids], row[ids[:0]])] for each, row in rows}
        scores = self.backend.run(batch := packed.batch(excluded))
        if len(scores) != len(batch.wanted):
            raise ValueError(f"The backend gave {len(scores)} scores for {len(batch.wanted)} masks.")
        remaining = iter(scores)
        return {each: [next(remaining) for _ in each.masks] for each in packed.passes}


def _are_finite(scores: Sequence[Scores]) -> bool:
    return all(np.isfinite(each.best).all() and np.isfinite(each.named).all() for each in scores)


def _write_times(folder: Path) -> dict[str, tuple[int, int]]:
    """Each file's size and the time of its last write. `read_manifest` reports what cannot be read."""
    times = {}
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):
                times[path.name] = ((stat := path.stat()).st_size, stat.st_mtime_ns)
    return times
