"""anaume's own runtime, which multiplies in 16-bit or 8-bit integers on the CPU."""

import functools
import queue
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from anaume.bundle.files import PROGRAM_FILE, WEIGHTS_FILE
from anaume.bundle.manifest import Manifest, Shape
from anaume.bundle.program import Program
from anaume.errors import BundleError
from anaume.settings import EngineSettings
from model_server.backends.base import Batch, Floats, Ints, Scores
from model_server.backends.native.calls import Calls, Value, zeros
from model_server.backends.native.instruction_sets import usable_instruction_sets
from model_server.backends.native.library import load_library
from model_server.backends.native.operands import Matrix
from model_server.backends.native.plan import Plan
from model_server.backends.native.team import Team
from model_server.backends.native.weights import Weights

# The vocabulary is scored for this many masks at a time, to bound the memory of their logits.
_MASKS_AT_ONCE = 48


class NativeBackend:
    name = "native"

    def __init__(self, folder: Path, manifest: Manifest, settings: EngineSettings) -> None:
        instruction_set = usable_instruction_sets()[-1]
        self.device, self.concurrency = f"cpu ({instruction_set})", min(settings.replicas, settings.threads)
        self.precision, self._manifest = manifest.precision, manifest
        self.shapes: list[Shape] = []
        # Threads that share a batch wait for each other at every step. Under a backlog, two batches take half each.
        self.spare = int(self.concurrency == 1 < settings.threads)
        self._team = Team(load_library(instruction_set), settings.threads)
        # The last one back is the next one out, so a plan's memory is touched only if batches overlap.
        self._idle: queue.LifoQueue[tuple[Plan, Floats]] = queue.LifoQueue()
        try:
            program = Program.model_validate_json((folder / PROGRAM_FILE).read_bytes())
            self._weights, self._head = Weights(folder / WEIGHTS_FILE, program, self._team), program.head
            self._new_plan = functools.partial(Plan, program, manifest, self._weights, self._team)
            for _ in range(self.concurrency + self.spare):
                logits = zeros((_MASKS_AT_ONCE, len(self._weights.arrays[self._head.bias])), np.float32)
                self._idle.put((plan := self._new_plan(settings.batch_tokens), logits))
            self._note_head(plan.result.floats[:1], logits, np.zeros(0, np.int64), 1)
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            self.close()
            raise BundleError(f"{folder / PROGRAM_FILE} does not fit its weights ({error}). Trace it again.") from None

    def run(self, batch: Batch) -> list[Scores]:
        masked, rows = np.unique(np.array([each.position for each in batch.wanted], np.int64), return_inverse=True)
        scores = []
        with self._head_inputs(batch, masked) as (hidden, memory):
            for first in range(0, len(rows), _MASKS_AT_ONCE):
                some = slice(first, first + _MASKS_AT_ONCE)
                top_k = max(each.top_k for each in batch.wanted[some])
                calls, totals, best = self._note_head(hidden[rows[some]], memory, batch.excluded, top_k)
                calls.run()
                for wanted, logits, total, ids in zip(batch.wanted[some], memory, totals, best, strict=False):
                    ids, named = ids[: wanted.top_k], np.asarray(wanted.named, np.int64)
                    scores.append(Scores(ids, logits[ids] - total, logits[named] - total))
        return scores

    def pool(self, batch: Batch) -> Floats:
        with self._head_inputs(batch, np.arange(len(batch.token_ids))) as (hidden, _):
            calls = Calls(self._team, len(hidden))
            maxima = calls.pool(*self._head_operands(calls, hidden), np.array(batch.boundaries, np.int64))
            calls.run()
        return maxima

    def close(self) -> None:
        self._team.close()
        for name in ("_idle", "_new_plan", "_weights"):
            vars(self).pop(name, None)

    @contextmanager
    def _head_inputs(self, batch: Batch, masked: Ints) -> Iterator[tuple[Floats, Floats]]:
        """Runs the program. Its result, and memory for some logits, are the caller's during the block."""
        boundaries, token_ids = np.array(batch.boundaries, np.int64), batch.token_ids
        # The kernels would read past their tables.
        if np.diff(boundaries).max() > self._manifest.max_tokens:
            raise ValueError(f"A text has over {self._manifest.max_tokens} tokens.")
        if not 0 <= token_ids.min() <= token_ids.max() < self._manifest.vocabulary_size:
            raise ValueError("A token is not in the vocabulary.")
        usual, memory = self._idle.get()
        try:
            plan = usual if len(token_ids) <= usual.capacity else self._new_plan(len(token_ids))
            yield plan.run(token_ids, boundaries, masked), memory
        finally:
            self._idle.put((usual, memory))

    def _head_operands(self, calls: Calls, hidden: Floats) -> tuple[Value, Matrix, Floats, int]:
        weights, head = self._weights, self._head
        x = calls.quantize(Value(np.array([len(hidden)]), hidden.shape[1], hidden), weights.rounding(head.smoothing))
        return x, weights.matrices[head.name], weights.arrays[head.bias], head.outputs

    def _note_head(self, hidden: Floats, logits: Floats, excluded_ids: Ints, top_k: int) -> tuple[Calls, Floats, Ints]:
        calls, excluded = Calls(self._team, len(hidden)), np.zeros(self._manifest.vocabulary_size, bool)
        excluded[excluded_ids] = True
        out = calls.linear(*self._head_operands(calls, hidden), into=logits[: len(hidden)])
        return calls, *calls.summarize(out, excluded, top_k)
