"""The encoder's operations in torch."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from tracing.architectures.base import LONG_TEXT, MASKED_SCORE, Activation, Attention, Encoder
from tracing.targets.torch_attention import attend, attend_by_length, relative_scores, rotate, segment_bias, window_bias

ACTIVATION_FUNCTIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": torch.relu,
    "silu": functional.silu,
    "tanh": torch.tanh,
}


class TokenOps:
    """No operation makes a tensor from nothing: a trace would tie that to the device it ran on."""

    def __init__(self, encoder: Encoder, weight: Callable[[str], Tensor]) -> None:
        self._encoder, self._weight = encoder, weight
        self._heads, self._scale = encoder.heads, float((encoder.width // encoder.heads) ** -0.5)

    def embed(self, token_ids: Tensor, position_ids: Tensor) -> Tensor:
        words = functional.embedding(token_ids, self._weight("words"))
        if "positions" not in self._encoder.weights:
            return words
        return words + functional.embedding(position_ids, self._weight("positions"))

    def linear(self, name: str, x: Tensor, activation: Activation | None = None) -> Tensor:
        bias = self._weight(f"{name}.bias") if f"{name}.bias" in self._encoder.weights else None
        x = functional.linear(x, self._weight(f"{name}.weight"), bias)
        return ACTIVATION_FUNCTIONS[activation](x) if activation else x

    def norm(self, name: str, x: Tensor, residual: Tensor | None = None) -> Tensor:
        scale, shift = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        x = x if residual is None else x + residual
        return functional.layer_norm(x, [int(scale.size(0))], scale, shift, self._encoder.epsilon)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def multiply(self, x: Tensor, y: Tensor) -> Tensor:
        return x * y

    def decode(self, x: Tensor) -> Tensor:
        logits = functional.linear(x, self._weight(self._encoder.decoder), self._weight("decoder.bias"))
        return torch.log_softmax(logits, -1, torch.float32)

    def _attend_in_rows(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, how: Attention) -> Tensor:
        if how.relative:
            by_query = relative_scores(query, self._weight(f"{how.relative}.keys"), self._heads)
            by_key = relative_scores(key, self._weight(f"{how.relative}.queries"), self._heads)
            bias = bias + by_query + by_key.transpose(2, 3)
        return attend(query, key, value, bias, self._heads, self._scale)


class RowOps(TokenOps):
    """On [rows, length, width], padding and all, for compilers that need every shape fixed.

    Attention depends only on the distance between two tokens, so their columns serve as their positions.
    """

    def __init__(self, encoder: Encoder, weight: Callable[[str], Tensor], bias: Tensor, distances: Tensor) -> None:
        """`distances` is [length, length], with each key's column less each query's."""
        super().__init__(encoder, weight)
        self._bias, self._distances, self._length = bias, distances, int(bias.size(3))
        self._biases: dict[int | None, Tensor] = {None: bias}

    def attention(self, query: Tensor, key: Tensor, value: Tensor, how: Attention) -> Tensor:
        if how.rotary:
            cos, sin = (self._weight(f"{how.rotary}.{name}")[: self._length] for name in ("cos", "sin"))
            query, key = rotate(query, cos, sin, self._heads), rotate(key, cos, sin, self._heads)
        if how.window is not None and how.window not in self._biases:
            self._biases[how.window] = self._bias + (self._distances.abs() > how.window).type_as(key) * MASKED_SCORE
        return self._attend_in_rows(query, key, value, self._biases[how.window], how)

    def neighbours(self, x: Tensor, reach: int) -> Tensor:
        same_text = torch.relu(self._bias + 1).flatten(0, 1)
        shifts = ((self._distances == distance).type_as(x) for distance in range(-reach, reach + 1))
        return torch.cat([torch.matmul(same_text * shift, x) for shift in shifts], 2)


class TorchOps(TokenOps):
    """On the real tokens alone, end to end."""

    def __init__(self, encoder: Encoder, weight: Callable[[str], Tensor], *batch: Tensor) -> None:
        super().__init__(encoder, weight)
        self._token_ids, self._position_ids, self._segment_ids, self._masked = batch

    @cached_property
    def _real(self) -> Tensor:
        """Each token's place in the rows. Padding goes through nothing but attention."""
        return self._segment_ids.flatten().nonzero().flatten()

    @cached_property
    def _token_at(self) -> Tensor:
        """The token at each place in the rows; padding repeats the one before it."""
        return (self._segment_ids.flatten() != 0).cumsum(0) - 1

    @cached_property
    def _positions(self) -> Tensor:
        return self._position_ids.flatten().index_select(0, self._real)

    @cached_property
    def _bias(self) -> Tensor:
        return segment_bias(self._segment_ids, self._segment_ids)

    def tokens(self) -> tuple[Tensor, Tensor]:
        return self._token_ids.flatten().index_select(0, self._real), self._positions

    def attention(self, query: Tensor, key: Tensor, value: Tensor, how: Attention) -> Tensor:
        query, key = self._rotate(query, self._positions, how), self._rotate(key, self._positions, how)
        if self._encoder.reads_long_texts or how.window is not None:
            settings = self._heads, self._scale, -1 if how.window is None else how.window, LONG_TEXT
            context: Tensor = attend_by_length(query, key, value, self._positions, self._segment_ids, *settings)
            return context
        q, k, v = map(self.in_rows, (query, key, value))
        return self._attend_in_rows(q, k, v, self._bias, how).flatten(0, 1).index_select(0, self._real)

    def in_rows(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._token_at).reshape(self._segment_ids.size(0), self._segment_ids.size(1), -1)

    def masked(self, x: Tensor) -> Tensor:
        return x.index_select(0, self._token_at.index_select(0, self._masked))

    def masked_attention(self, query: Tensor, key: Tensor, value: Tensor, how: Attention) -> Tensor:
        if how.relative:  # Its scores are worked out for whole rows. The other queries are of no account.
            every_query = key.index_copy(0, self._token_at.index_select(0, self._masked), query)
            return self.masked(self.attention(every_query, key, value, how))
        texts, positions = (self._positions == 0).cumsum(0), self.masked(self._positions)
        query, key = self._rotate(query, positions, how), self._rotate(key, self._positions, how)
        bias = segment_bias(self.masked(texts)[None], texts[None])
        if how.window is not None:
            bias = bias + window_bias(positions[None], self._positions[None], how.window)
        return self._attend_in_rows(query[None], key[None], value[None], bias, how)[0]

    def neighbours(self, x: Tensor, reach: int) -> Tensor:
        def tap(distance: int) -> Tensor:
            same_text = self._positions.roll(-distance) == self._positions + distance
            return x.roll(-distance, 0) * same_text[:, None]

        return torch.cat([tap(distance) for distance in range(-reach, reach + 1)], 1)

    def _rotate(self, x: Tensor, positions: Tensor, how: Attention) -> Tensor:
        if not how.rotary:
            return x
        cos, sin = (self._weight(f"{how.rotary}.{name}").index_select(0, positions) for name in ("cos", "sin"))
        return rotate(x[None], cos, sin, self._heads)[0]
