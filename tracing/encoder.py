"""The packed encoder, defined once. Each target supplies the operations in its own terms."""

from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

import torch

T = TypeVar("T")

Activation = Literal["gelu", "gelu_tanh", "relu"]
# Added to attention scores across segments. Finite even in FP16, since -inf there gives NaN.
MASKED_SCORE = -30_000.0


@dataclass(frozen=True)
class Encoder:
    """A checkpoint's weights, under names common to every architecture."""

    weights: dict[str, torch.Tensor]
    layers: int
    heads: int
    activation: Activation
    head_activation: Activation
    epsilon: float

    @property
    def decoder(self) -> str:
        """The output layer's table; most checkpoints reuse their word embeddings for it."""
        return "decoder.weight" if "decoder.weight" in self.weights else "words"


class Ops(Protocol, Generic[T]):
    """Operations on hidden states of shape [tokens, width]. A `name` selects weights."""

    def embed(self) -> T:
        """Word plus position embeddings."""

    def linear(self, name: str, x: T, activation: Activation | None = None) -> T: ...

    def norm(self, name: str, x: T, residual: T | None = None) -> T: ...

    def attend(self, query: T, key: T, value: T) -> T:
        """Attention of every token to its own segment."""

    def masked(self, x: T) -> T:
        """The masked positions alone."""

    def attend_masked(self, query: T, key: T, value: T) -> T:
        """Attention of the masked positions to their own segments."""

    def decode(self, x: T) -> T:
        """Log-probabilities over the vocabulary."""


def embeddings(ops: Ops[T]) -> T:
    return ops.norm("embedding_norm", ops.embed())


def layer(ops: Ops[T], encoder: Encoder, index: int, x: T, only_masked: bool = False) -> T:
    name = f"layer{index}"
    key, value = ops.linear(f"{name}.key", x), ops.linear(f"{name}.value", x)
    if only_masked:
        x = ops.masked(x)
    attend = ops.attend_masked if only_masked else ops.attend
    context = attend(ops.linear(f"{name}.query", x), key, value)
    x = ops.norm(f"{name}.attention_norm", ops.linear(f"{name}.attention_out", context), x)
    inner = ops.linear(f"{name}.expand", x, encoder.activation)
    return ops.norm(f"{name}.output_norm", ops.linear(f"{name}.contract", inner), x)


def head(ops: Ops[T], encoder: Encoder, x: T) -> T:
    return ops.decode(ops.norm("head_norm", ops.linear("head", x, encoder.head_activation)))


def whole_model(ops: Ops[T], encoder: Encoder) -> T:
    x = embeddings(ops)
    for index in range(encoder.layers):
        # Of the last layer's output, only the masked positions are ever read.
        x = layer(ops, encoder, index, x, only_masked=index == encoder.layers - 1)
    return head(ops, encoder, x)
