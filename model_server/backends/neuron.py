"""Encoder layers compiled at fixed shapes on NeuronCores, with embeddings and head on the host."""

import queue
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from anaume.bundle.files import TORCHSCRIPT_FILE, layers_file
from anaume.bundle.manifest import Manifest, Precision, Shape
from anaume.extras import import_neuron_sdk
from anaume.settings import EngineSettings
from model_server.backends.base import Batch, Floats, Scores
from model_server.backends.neuron_sdk import load_on_each_core, visible_cores
from model_server.backends.rows import select, to_rows
from model_server.backends.torchscript import inference, pool_head

Layers = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# While a core runs one call, the next one's data is already on its way.
_CALLS_PER_CORE = 2


def load(folder: Path, manifest: Manifest, settings: EngineSettings) -> "NeuronBackend":
    sdk, cores = import_neuron_sdk(manifest.target), visible_cores(manifest.target)
    replicas = {shape: load_on_each_core(sdk, folder / layers_file(shape), cores) for shape in manifest.shapes}
    return NeuronBackend(torch.jit.load(str(folder / TORCHSCRIPT_FILE)), replicas, settings.threads)


class NeuronBackend:
    name = "neuron"
    precision: Precision = "bf16"

    def __init__(self, host: Any, replicas: Mapping[Shape, Sequence[Layers]], threads: int) -> None:
        """`replicas` has, for each shape, the compiled layers on each core."""
        self._host, self._replicas = host, dict(replicas)
        self.shapes = list(replicas)
        cores = len(replicas[self.shapes[0]])
        self.device = "1 NeuronCore" if cores == 1 else f"{cores} NeuronCores"
        self.concurrency, self.spare = _CALLS_PER_CORE * cores, 0
        self._threads = max(1, threads // cores)
        self._free_cores: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.concurrency):
            self._free_cores.put(slot % cores)

    def run(self, batch: Batch) -> list[Scores]:
        with inference(self._threads):
            return select(self._host.after_layers(*self._run_layers(batch)).numpy(), batch)

    def pool(self, batch: Batch) -> Floats:
        with inference(self._threads):
            return pool_head(self._host, *self._run_layers(batch), batch)

    def close(self) -> None:
        self._replicas.clear()
        del self._host

    def _run_layers(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        token_ids, position_ids, segment_ids, masked = map(torch.from_numpy, rows := to_rows(batch))
        hidden, bias = self._host.before_layers(token_ids, position_ids, segment_ids)
        core = self._free_cores.get()
        try:
            return self._replicas[rows.token_ids.shape][core](hidden, bias), masked
        finally:
            self._free_cores.put(core)
