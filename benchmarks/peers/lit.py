"""LitServe over the stock ONNX export. Usage: MODEL RUNTIME ONNX_FILE PORT BATCH_SIZE WORKERS"""

import sys
from collections.abc import Callable
from typing import Any

import litserve
import transformers

from anaume.cpus import usable_cpus
from benchmarks.peers.labels import best_labels

Logits = Callable[[dict[str, Any]], Any]


def _onnx(graph: str, threads: int) -> Logits:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options)
    return lambda inputs: session.run(None, inputs)[0]


def _openvino(graph: str, threads: int) -> Logits:
    """It chooses its own precision, which is bf16 wherever the CPU has that."""
    import openvino

    # The workers know nothing of each other, so they could pin their threads to the same core.
    config = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(graph, "CPU", config).create_infer_request()
    return lambda inputs: request.infer(inputs, share_outputs=True)[0]


_RUNTIMES = {"onnx": _onnx, "openvino": _openvino}


class FillMask(litserve.LitAPI):  # type: ignore[misc]
    def __init__(self, model: str, runtime: str, graph: str, batch_size: int, threads: int) -> None:
        super().__init__(max_batch_size=batch_size, batch_timeout=0.005 * (batch_size > 1))
        self._model, self._runtime, self._graph, self._threads = model, runtime, graph, threads

    def setup(self, device: str) -> None:
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self._model, trust_remote_code=False)
        self._logits = _RUNTIMES[self._runtime](self._graph, self._threads)

    def decode_request(self, request: dict[str, str]) -> str:
        return request["text"]

    def predict(self, texts: str | list[str]) -> Any:
        encoded = self._tokenizer(texts, padding=True, return_tensors="np", return_token_type_ids=False)
        rows = zip(encoded["input_ids"], self._logits(dict(encoded)), strict=True)
        answers = [{"labels": best_labels(self._tokenizer, *row)} for row in rows]
        return answers[0] if isinstance(texts, str) else answers


if __name__ == "__main__":
    port, batch_size, workers = map(int, sys.argv[4:])
    api = FillMask(sys.argv[1], sys.argv[2], sys.argv[3], batch_size, max(1, usable_cpus() // workers))
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, timeout=False)
    server.run("127.0.0.1", port, num_api_servers=1, log_level="warning", generate_client_file=False)
