"""anaume's own runtime, which multiplies in 16-bit or 8-bit integers on the CPU."""

import queue
from pathlib import Path
from typing import Any

import numpy as np

from anaume.bundle.files import PROGRAM_FILE, WEIGHTS_FILE
from anaume.bundle.manifest import Manifest, Shape
from anaume.bundle.program import Program
from anaume.settings import EngineSettings
from model_server.backends.base import Batch, Floats, Scores
from model_server.backends.native.calls import Calls, empty
from model_server.backends.native.library import Pool, usable_libraries
from model_server.backends.native.steps import Steps

# The vocabulary is scored for this many masks at a time, to bound the memory of their logits.
_MASKS_AT_ONCE = 48


class NativeBackend:
    name = "native"

    def __init__(self, folder: Path, manifest: Manifest, settings: EngineSettings) -> None:
        instruction_set, library = usable_libraries().popitem()
        self.device, self.concurrency = f"cpu ({instruction_set})", min(settings.replicas, settings.threads)
        self.precision = manifest.precision
        self.shapes: list[Shape] = []
        self._manifest, self._program = manifest, Program.model_validate_json((folder / PROGRAM_FILE).read_bytes())
        # They are read and not mapped, because writing over a mapped file would change the answers.
        weights = empty(((folder / WEIGHTS_FILE).stat().st_size,), np.uint8)
        with (folder / WEIGHTS_FILE).open("rb") as file:
            file.readinto(weights.data)
        self._arrays = {
            name: np.ndarray(each.shape, each.dtype, weights, each.offset)
            for name, each in self._program.arrays.items()
        }
        self._last_use = {earlier: index for index, step in enumerate(self._program.steps) for earlier in step.inputs}
        # Threads that share a batch wait for each other at every step. Under a backlog, two batches take half each.
        self.spare = int(self.concurrency == 1 < settings.threads)
        self._all_threads = Pool(library, settings.threads) if self.spare else None
        self._idle: queue.SimpleQueue[Pool] = queue.SimpleQueue()
        for index in range(batches := self.concurrency + self.spare):
            self._idle.put(Pool(library, (settings.threads + index) // batches))

    def run(self, batch: Batch) -> list[Scores]:
        boundaries, size = np.array(batch.boundaries, np.int64), self._manifest.vocabulary_size
        if np.diff(boundaries).max() > self._manifest.max_tokens:  # The kernels would read past their tables.
            raise ValueError(f"A text has over {self._manifest.max_tokens} tokens.")
        masked, rows = np.unique([wanted.position for wanted in batch.wanted], return_inverse=True)
        excluded, scores = np.zeros(size, bool), []
        excluded[batch.excluded] = True
        calls = Calls(own := self._idle.get(), self._all_threads)
        try:
            steps = Steps(self._program, self._arrays, calls, batch.token_ids, boundaries, masked)
            hidden = self._forward(steps, calls)[rows]
            for first in range(0, len(rows), _MASKS_AT_ONCE):
                some = slice(first, first + _MASKS_AT_ONCE)
                logits = steps.decode(hidden[some], **self._program.head.model_dump())
                totals, best = calls.summarize(logits, excluded, max(each.top_k for each in batch.wanted[some]))
                calls.run()
                for wanted, row, total, ids in zip(batch.wanted[some], logits, totals, best, strict=True):
                    ids, named = ids[: wanted.top_k], np.asarray(wanted.named, np.int64)
                    scores.append(Scores(ids, row[ids] - total, row[named] - total))
        finally:
            self._idle.put(own)
        return scores

    def close(self) -> None:
        for _ in range(self.concurrency + self.spare):
            self._idle.get().close()
        if self._all_threads:
            self._all_threads.close()
        del self._arrays, self._idle

    def _forward(self, steps: Steps, calls: Calls) -> Floats:
        values: dict[int, Any] = {}
        for index, step in enumerate(self._program.steps):
            values[index] = getattr(steps, step.operation)(*(values[each] for each in step.inputs), **step.options)
            for each in step.inputs:
                if self._last_use[each] == index and each in values:
                    calls.release(values.pop(each))
        calls.run()
        hidden: Floats = values[index]
        return hidden
