"""The Architecture contract: a family's weights and forward pass, over operations that each target implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import torch

T = TypeVar("T")

Activation = Literal["gelu", "gelu_tanh", "relu", "silu", "tanh"]
# By their names in config.json. The first is the default.
ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
    "tanh": "tanh",
}
# This is added to the attention scores between two texts. It is finite even in FP16, where -inf would give NaN.
MASKED_SCORE = -30_000.0
# A batch with a text longer than this has no mask for every pair of tokens, if its encoder `reads_long_texts`.
LONG_TEXT = 256


class Attention(NamedTuple):
    """How a layer's attention differs from BERT's. It never leaves a token's own text."""

    window: int | None = None
    """A token attends only to this many tokens on each side."""
    rotary: str | None = None
    """Queries and keys are turned by the tables NAME.cos and NAME.sin, each [positions, head size / 2]."""
    relative: str | None = None
    """Each query's product with NAME.keys, and each key's with NAME.queries, is added to their score.

    Both tables are [heads, head size, 2 * max_tokens - 1], by the other token's position less the token's own.
    """


class WeightOps(Protocol[T]):
    """Operations on each token by itself. A `name` selects weights."""

    def embed(self, token_ids: T, position_ids: T) -> T: ...

    def linear(self, name: str, x: T, activation: Activation | None = None) -> T: ...

    def norm(self, name: str, x: T, residual: T | None = None) -> T: ...

    def add(self, x: T, y: T) -> T: ...

    def multiply(self, x: T, y: T) -> T: ...

    def decode(self, x: T) -> T:
        """Log-probabilities over the vocabulary."""


class LayerOps(WeightOps[T], Protocol[T]):
    def attention(self, query: T, key: T, value: T, how: Attention) -> T: ...

    def neighbours(self, x: T, reach: int) -> T:
        """Each token side by side with `reach` tokens before and after it. Beyond its own text there are zeros."""


class Ops(LayerOps[T], Protocol[T]):
    """For a whole batch, with hidden states of shape [tokens, width]."""

    def tokens(self) -> tuple[T, T]:
        """The token ids and position ids, without padding."""

    def masked(self, x: T) -> T:
        """The masked positions alone."""

    def masked_attention(self, query: T, key: T, value: T, how: Attention) -> T:
        """With a query for each masked position alone."""


@dataclass(frozen=True)
class Outputs(Generic[T]):
    """The positions at which a layer's output is needed."""

    select: Callable[[T], T]
    attention: Callable[[T, T, T, Attention], T]


@dataclass(frozen=True)
class Encoder(ABC):
    """One checkpoint's weights and forward pass. The names of the weights in its layers start with "layer"."""

    weights: dict[str, torch.Tensor]
    layers: int
    heads: int
    width: int
    max_tokens: int
    epsilon: float

    @property
    def decoder(self) -> str:
        """The name of the output layer's table. Most checkpoints use their word embeddings for it."""
        return "decoder.weight" if "decoder.weight" in self.weights else "words"

    @property
    def reads_long_texts(self) -> bool:
        return self.max_tokens > 2 * LONG_TEXT

    def forward(self, ops: Ops[T]) -> T:
        x = self.layers_up_to(self.layers - 1, ops, self.embeddings(ops, *ops.tokens()))
        return self.head(ops, self.layer(ops, self.layers - 1, x, Outputs(ops.masked, ops.masked_attention)))

    def layers_up_to(self, end: int, ops: LayerOps[T], x: T) -> T:
        for index in range(end):
            x = self.layer(ops, index, x, Outputs(lambda every: every, ops.attention))
        return x

    @abstractmethod
    def embeddings(self, ops: WeightOps[T], token_ids: T, position_ids: T) -> T: ...

    @abstractmethod
    def layer(self, ops: LayerOps[T], index: int, x: T, outputs: Outputs[T]) -> T: ...

    @abstractmethod
    def head(self, ops: WeightOps[T], x: T) -> T: ...


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """A family of checkpoints. Most of its fields are names in `transformers`."""

    model_class: str
    words: str
    parts: dict[str, str]
    """The modules outside the layers. They include "embedding_norm", "head_norm" and "decoder"."""
    head_bias: str
    """Older checkpoints keep the decoder's bias under this name alone."""
    oldest_transformers: int = 4
    default_tokens: int | None = None
    """A bundle's greatest length unless another is asked for, if that is not the model's own."""
    reference_attention: str = "eager"
    holds_in_int16: bool = False
    """Whether `make agreement` has shown, for a real model of the family, that int16 moves no score by over 0.01.

    Tracing's own check has too few masks to tell: ModernBERT passes it, and one mask in a thousand moves far more.
    """
    uses_winograd: bool = False
    """Whether its scores also hold well with the smaller codes that Winograd's faster multiply needs."""

    @abstractmethod
    def unsupported(self, settings: dict[str, Any]) -> list[str]:
        """The settings in this config.json that the forward pass does not implement."""

    @abstractmethod
    def encoder(self, model: Any) -> Encoder: ...

    def weights(self, model: Any, layer_parts: Mapping[str, str]) -> dict[str, torch.Tensor]:
        """The word embeddings, and the weights and biases of `parts` and `layer_parts`, under our names."""
        weights = {
            f"{ours}.{kind}": parameter.detach()
            for ours, theirs in {**self.parts, **layer_parts}.items()
            for kind, parameter in model.get_submodule(theirs).named_parameters()
        }
        weights["words"] = model.get_submodule(self.words).weight.detach()
        if torch.equal(weights["words"], weights["decoder.weight"]):
            del weights["decoder.weight"]
        for name in ("decoder", *(name for name in {**self.parts, **layer_parts} if name.endswith("norm"))):
            weights.setdefault(f"{name}.bias", torch.zeros(len(weights.get(f"{name}.weight", weights["words"]))))
        return weights


def unusual(settings: dict[str, Any], usual: dict[str, list[Any]]) -> list[str]:
    """The settings that have none of their usual values, of which the first is the default."""
    return [name for name, values in usual.items() if settings.get(name, values[0]) not in values]
