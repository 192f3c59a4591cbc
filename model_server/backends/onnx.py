"""ONNX Runtime on the CPU."""

import queue
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from anaume.bundle.files import (
    BOUNDARIES_INPUT,
    GRAPH_OUTPUT,
    MAXIMA_OUTPUT,
    NAMED_INPUT,
    ONNX_FILE,
    OVERFLOW_FILE,
    SHORTLIST_INPUT,
    WEIGHTS_FILE,
)
from anaume.bundle.manifest import Manifest, Shape
from anaume.settings import EngineSettings
from model_server.backends.base import Batch, Floats, Scores
from model_server.backends.private_mappings import private_mappings
from model_server.backends.rows import select, to_rows

# With more masks or named tokens than this, reading the whole vocabulary table once is as cheap as the shortlists.
_MOST_SHORTLISTS, _MOST_NAMED = 8, 512
# The shortlist is chosen by rough scores, so only this many of its best are sure to be the true best.
_MOST_TOP_K = 100


class OnnxBackend:
    name = "onnxruntime"
    device = "cpu"

    def __init__(self, folder: Path, manifest: Manifest, settings: EngineSettings) -> None:
        self.precision, self.concurrency = manifest.precision, min(settings.replicas, settings.threads)
        self.shapes: list[Shape] = []
        unsigned = self.precision == "int8" and _signed_weights_overflow(folder / OVERFLOW_FILE)
        graph, threads = folder / ONNX_FILE, settings.threads // self.concurrency
        with private_mappings(folder / WEIGHTS_FILE):
            first = _open(graph, threads, unsigned)
            # A session with one thread has no thread pool, so such replicas can share one session and its weights.
            others = [first if threads == 1 else _open(graph, threads, unsigned) for _ in range(self.concurrency - 1)]
        self._has_shortlist = any(given.name == SHORTLIST_INPUT for given in first.get_inputs())
        self._takes_named = any(given.name == NAMED_INPUT for given in first.get_overridable_initializers())
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._spare: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for session in (first, *others):
            self._idle.put(session)
            if threads > 1:
                self._spare.put(session)
        self.spare = self._spare.qsize()

    def run(self, batch: Batch) -> list[Scores]:
        return select(self._output(GRAPH_OUTPUT, batch, {}), batch)

    def pool(self, batch: Batch) -> Floats:
        return self._output(MAXIMA_OUTPUT, batch, {BOUNDARIES_INPUT: np.array(batch.boundaries, np.int64)}).T.copy()

    def close(self) -> None:
        del self._idle, self._spare

    def _output(self, name: str, batch: Batch, inputs: dict[str, Any]) -> Floats:
        inputs |= to_rows(batch)._asdict() | self._shortlist_inputs(batch)
        try:
            pool, session = self._idle, self._idle.get(block=not self.spare)
        except queue.Empty:
            pool, session = self._spare, self._spare.get()
        try:
            output: Floats = (
                session.run([name], inputs)[0] if pool is self._idle else _run_concurrently(session, name, inputs)
            )
        finally:
            pool.put(session)
        return output

    def _shortlist_inputs(self, batch: Batch) -> dict[str, Any]:
        if not self._has_shortlist:
            return {}
        if not 0 < len(batch.wanted) <= _MOST_SHORTLISTS or any(wanted.top_k > _MOST_TOP_K for wanted in batch.wanted):
            return {SHORTLIST_INPUT: np.array(False)}
        if not (named := {token for wanted in batch.wanted for token in wanted.named}):
            return {SHORTLIST_INPUT: np.array(True)}
        if not self._takes_named or len(named) > _MOST_NAMED:  # A bundle from version 0.1.0 does not take them.
            return {SHORTLIST_INPUT: np.array(False)}
        return {SHORTLIST_INPUT: np.array(True), NAMED_INPUT: np.array(list(named), np.int64)}


def _run_concurrently(session: Any, name: str, inputs: dict[str, Any]) -> Any:
    """Run on one of the session's own threads, beside the batch that it already has.

    Threads that share a batch wait for each other at every operator, and all stall when one loses its core.
    With a batch each they do not, and this way needs neither another thread nor another copy of the weights.
    """
    outcome: queue.SimpleQueue[tuple[list[Any], str]] = queue.SimpleQueue()
    session.run_async([name], inputs, lambda outputs, _, error: outcome.put((outputs, error)), None)
    outputs, error = outcome.get()
    if error:
        raise RuntimeError(error)
    return outputs[0]


def _signed_weights_overflow(test_graph: Path) -> bool:
    """On x86 without VNNI, signed weights overflow a 16-bit sum. Unsigned weights are exact there, but slower.

    The runtime's own test for this also says yes on CPUs with VNNI, so try the worst case: 255 by 127.
    """
    session = _open(test_graph, 1)
    codes = np.full((32, session.get_inputs()[0].shape[1]), 255, np.uint8)
    exact = 255 * 127 * codes.shape[1]
    return any((session.run(None, {"codes": codes[:rows]})[0] != exact).any() for rows in (1, 32))


def _open(graph: Path, threads: int, unsigned: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # A memory plan is kept for every shape seen, and packed batches seldom repeat one.
    options.enable_mem_pattern = False
    # Spin between operators, but not between batches: the gateway may share these cores.
    # Never spinning is no faster, and nor are huge pages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if unsigned:
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    else:
        # The tracer has already optimized the graph. The optimizer would pack a second copy of the embeddings.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
