"""torch.jit, on the CPU or on CUDA."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from anaume.bundle.files import POOLED_COLUMNS, TORCHSCRIPT_FILE
from anaume.bundle.manifest import Manifest, Shape
from anaume.settings import EngineSettings
from model_server.backends.base import Batch, Floats, Scores
from model_server.backends.rows import to_rows


@contextmanager
def inference(threads: int) -> Iterator[None]:
    torch.set_num_threads(threads)  # OpenMP keeps the number for each calling thread.
    # The optimizing executor specializes on shapes, which change with every batch.
    with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        yield


class TorchScriptBackend:
    name = "torchscript"
    concurrency, spare = 1, 0

    def __init__(self, folder: Path, manifest: Manifest, settings: EngineSettings) -> None:
        self.shapes: list[Shape] = []
        self.precision = manifest.precision if manifest.target == "torchscript" else "fp32"
        self.device = device = settings.device
        self._threads = settings.threads
        self._module = torch.jit.load(str(folder / TORCHSCRIPT_FILE), map_location=device)

    def run(self, batch: Batch) -> list[Scores]:
        with inference(self._threads):
            output = self._module(*(torch.from_numpy(array).to(self.device) for array in to_rows(batch)))
            return _select(output, batch)

    def pool(self, batch: Batch) -> Floats:
        *rows, places = (torch.from_numpy(array).to(self.device) for array in to_rows(batch))
        with inference(self._threads):
            return pool_head(self._module, self._module.every_layer(*rows), places, batch)

    def close(self) -> None:
        del self._module


def pool_head(module: Any, hidden: torch.Tensor, places: torch.Tensor, batch: Batch) -> Floats:
    """`hidden` is the last layer's output, in rows, and `places` is where the batch's tokens are in them."""
    x, lengths = module.head_inputs(hidden, places), np.diff(batch.boundaries)
    texts = torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths)[:, None]).to(x.device)
    table, maxima = getattr(module, "decoder_weight", module.words), []
    for weight, bias in zip(table.split(POOLED_COLUMNS), module.decoder_bias.split(POOLED_COLUMNS), strict=True):
        logits = torch.nn.functional.linear(x, weight, bias)
        lowest = logits.new_full((len(lengths), len(bias)), -np.inf)
        maxima.append(lowest.scatter_reduce_(0, texts.expand_as(logits), logits, "amax"))
    return torch.cat(maxima, 1).float().cpu().numpy()


def _select(log_probabilities: torch.Tensor, batch: Batch) -> list[Scores]:
    """Picks on the device. To copy every token's score from a GPU and sort it takes far longer than the model does."""
    counts = [len(wanted.named) for wanted in batch.wanted]
    masks = np.repeat(np.arange(len(counts)), counts)
    tokens = np.fromiter(chain.from_iterable(wanted.named for wanted in batch.wanted), np.int64)
    named = log_probabilities[torch.from_numpy(masks), torch.from_numpy(tokens)].cpu().numpy()
    log_probabilities[:, torch.from_numpy(batch.excluded)] = -np.inf
    most = min(max(wanted.top_k for wanted in batch.wanted), log_probabilities.size(1) - len(batch.excluded))
    best, best_ids = (each.cpu().numpy() for each in log_probabilities.topk(most))
    order = np.lexsort((best_ids, -best))  # Ties go to the lower id, as on the other backends.
    best, best_ids = np.take_along_axis(best, order, 1), np.take_along_axis(best_ids, order, 1)
    return [
        Scores(ids[: wanted.top_k], scores[: wanted.top_k], own)
        for wanted, ids, scores, own in zip(
            batch.wanted, best_ids, best, np.split(named, np.cumsum(counts)[:-1]), strict=True
        )
    ]
