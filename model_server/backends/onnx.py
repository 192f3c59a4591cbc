"""ONNX Runtime on the CPU."""

from pathlib import Path

import onnxruntime

from anaume.manifest import Precision, Shape
from model_server.backends.base import Batch, Floats


class OnnxBackend:
    name = "onnxruntime"
    device = "cpu"
    concurrency = 1

    def __init__(self, graph: Path, precision: Precision, threads: int) -> None:
        self.precision = precision
        self.shapes: list[Shape] = []
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # A memory plan is kept for every shape seen, and packed batches seldom repeat one.
        options.enable_mem_pattern = False
        # Spin between operators, but not between batches: the gateway may share these cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def run(self, batch: Batch) -> Floats:
        log_probabilities: Floats = self._session.run(None, batch._asdict())[0]
        return log_probabilities

    def close(self) -> None:
        del self._session
