"""sentence-transformers in a process of its own. Each line of input asks it to encode some texts, and to time that."""

import json
import sys
import time
from typing import Any

import onnxruntime
import sentence_transformers
import torch


def main(source: str, backend: str, threads: int) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(threads)
    options: dict[str, Any] = {}
    if backend == "onnx":
        options["session_options"] = onnxruntime.SessionOptions()
        options["session_options"].intra_op_num_threads = threads
    model: Any = sentence_transformers.SparseEncoder(source, device="cpu", backend=backend, model_kwargs=options)  # type: ignore[arg-type]
    for line in sys.stdin:
        texts, batch_size = json.loads(line)
        started = time.perf_counter()
        vectors = model.encode_document(texts, batch_size=batch_size, show_progress_bar=False)
        seconds = time.perf_counter() - started
        entries = [[each.indices()[0].tolist(), each.values().tolist()] for each in map(torch.Tensor.coalesce, vectors)]
        print(json.dumps([seconds, entries]), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
