"""The TorchScript target."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from anaume.bundle.files import TORCHSCRIPT_FILE
from tracing.architectures.base import Encoder
from tracing.targets.torch_attention import segment_bias
from tracing.targets.torch_ops import TokenOps, TorchOps


class WeightedModule(torch.nn.Module):
    """Holds an encoder's weights as buffers, so that `torch.jit.trace` saves them."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        for name, weight in encoder.weights.items():
            self.register_buffer(name.replace(".", "_"), weight)

    def weight(self, name: str) -> Tensor:
        weight: Tensor = getattr(self, name.replace(".", "_"))
        return weight


class _Undecoded(TokenOps):
    def decode(self, x: Tensor) -> Tensor:
        return x


class _WholeModel(WeightedModule):
    def forward(self, token_ids: Tensor, position_ids: Tensor, segment_ids: Tensor, masked: Tensor) -> Tensor:
        ops = TorchOps(self.encoder, self.weight, token_ids, position_ids, segment_ids, masked)
        return self.encoder.forward(ops)

    # For sparse vectors, these two give the vocabulary head's input at every position.

    def every_layer(self, token_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> Tensor:
        ops = TorchOps(self.encoder, self.weight, token_ids, position_ids, segment_ids, token_ids)
        x = self.encoder.embeddings(ops, *ops.tokens())
        return ops.in_rows(self.encoder.layers_up_to(self.encoder.layers, ops, x))

    def head_inputs(self, hidden: Tensor, masked: Tensor) -> Tensor:
        return self.encoder.head(_Undecoded(self.encoder, self.weight), hidden.flatten(0, 1).index_select(0, masked))

    # For Inferentia, where only the layers run on the device, these two run on the CPU.

    def before_layers(self, token_ids: Tensor, position_ids: Tensor, segment_ids: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.encoder.embeddings(TokenOps(self.encoder, self.weight), token_ids, position_ids)
        return hidden, segment_bias(segment_ids, segment_ids)

    def after_layers(self, hidden: Tensor, masked: Tensor) -> Tensor:
        return self.encoder.head(TokenOps(self.encoder, self.weight), hidden.flatten(0, 1).index_select(0, masked))


@contextmanager
def quiet_tracing() -> Iterator[None]:
    with torch.no_grad(), warnings.catch_warnings():
        # The tracer warns of sizes that become constants. Those are the model's, and never depend on the batch.
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        yield


def write_torchscript(encoder: Encoder, folder: Path, in_fp16: bool = False) -> None:
    if in_fp16:
        encoder = replace(encoder, weights={name: weight.half() for name, weight in encoder.weights.items()})
    positions, segments = torch.tensor([[0, 1, 2], [0, 1, 0]]), torch.tensor([[1, 1, 1], [1, 1, 0]])
    rows, masked = (torch.zeros_like(positions), positions, segments), torch.tensor([1, 4])
    ends = encoder.weights["words"].new_zeros(2, 3, encoder.width), masked
    examples = {"forward": (*rows, masked), "before_layers": rows, "after_layers": ends}
    examples |= {"every_layer": rows, "head_inputs": ends}
    with quiet_tracing():
        traced = torch.jit.trace_module(_WholeModel(encoder).eval(), examples, check_trace=False)
    save(traced, folder / TORCHSCRIPT_FILE)


def save(module: torch.jit.ScriptModule, path: Path) -> None:
    # torch's own file writer hides the cause of a failed write, such as a full disk.
    path.write_bytes(module.save_to_buffer())
