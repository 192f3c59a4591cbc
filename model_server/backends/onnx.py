"""ONNX Runtime on the CPU."""

import queue
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from anaume.manifest import Precision, Shape
from model_server.backends.base import OVERFLOW_FILE, Batch, Floats


class OnnxBackend:
    name = "onnxruntime"
    device = "cpu"

    def __init__(self, graph: Path, precision: Precision, threads: int, replicas: int) -> None:
        self.precision, self.concurrency = precision, min(replicas, threads)
        self.shapes: list[Shape] = []
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        unsigned = precision == "int8" and _signed_weights_overflow(graph.with_name(OVERFLOW_FILE))
        each, session = threads // self.concurrency, None
        for _ in range(self.concurrency):
            # A session of one thread has no pool to fight over, so such replicas share it and its weights.
            session = session if session and each == 1 else _open(graph, each, unsigned)
            self._idle.put(session)

    def run(self, batch: Batch) -> Floats:
        session = self._idle.get()
        try:
            log_probabilities: Floats = session.run(None, batch._asdict())[0]
        finally:
            self._idle.put(session)
        return log_probabilities

    def close(self) -> None:
        del self._idle


def _signed_weights_overflow(test_graph: Path) -> bool:
    """On x86 without VNNI they overflow a 16-bit sum. Made unsigned, they are exact but slower.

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
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if unsigned:
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    else:
        # The graph is written as it should run. The optimizer would pack a second copy of the embeddings.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
