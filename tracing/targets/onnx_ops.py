"""The encoder's operations as ONNX nodes.

Fusing bias, GELU and normalization, or putting a layer's weights on the left, makes it no faster.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto

from anaume.bundle.files import BOUNDARIES_INPUT, GRAPH_OUTPUT, MAXIMA_OUTPUT, ONNX_FILE, POOLED_COLUMNS, WEIGHTS_FILE
from tracing.architectures.base import Activation, Attention, Encoder
from tracing.targets.onnx_attention import Layout, OnnxAttention
from tracing.targets.onnx_graph import RUNTIME, Graph


class OnnxOps:
    """The same steps as TorchOps, whose comments explain the layout."""

    def __init__(self, encoder: Encoder, graph: Graph, pools: bool = True) -> None:
        self._encoder, self._graph, self._node = encoder, graph, graph.node
        self._layout = Layout(graph)
        self._attention = OnnxAttention(encoder, graph, self._layout, self._weight)
        self._pools, self.maxima = pools, dict[str, str]()

    def _weight(self, name: str) -> str:
        return self._graph.constant(name, self._encoder.weights[name].numpy())

    def tokens(self) -> tuple[str, str]:
        return self._node("Gather", self._graph.reshape("token_ids", -1), self._layout.real), self._layout.positions

    def embed(self, token_ids: str, position_ids: str) -> str:
        words = self._node("Gather", self._weight("words"), token_ids)
        if "positions" not in self._encoder.weights:
            return words
        return self.add(words, self._node("Gather", self._weight("positions"), position_ids))

    def linear(self, name: str, x: str, activation: Activation | None = None) -> str:
        x = self._affine(name, x)
        match activation:
            case None:
                return x
            case "gelu" | "gelu_tanh":
                return self._node("Gelu" if activation == "gelu" else "FastGelu", x, domain=RUNTIME)
            case "silu":
                return self.multiply(x, self._node("Sigmoid", x))
            case "relu" | "tanh":
                return self._node(activation.capitalize(), x)

    def _affine(self, name: str, x: str) -> str:
        bias = [self._weight(f"{name}.bias")] if f"{name}.bias" in self._encoder.weights else []
        return self._node("Gemm", x, self._weight(f"{name}.weight"), *bias, transB=1)

    def norm(self, name: str, x: str, residual: str | None = None) -> str:
        x = x if residual is None else self.add(x, residual)
        scale, shift = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        return self._node("LayerNormalization", x, scale, shift, epsilon=self._encoder.epsilon)

    def add(self, x: str, y: str) -> str:
        return self._node("Add", x, y)

    def multiply(self, x: str, y: str) -> str:
        return self._node("Mul", x, y)

    def attention(self, query: str, key: str, value: str, how: Attention) -> str:
        return self._attention.everywhere(query, key, value, how)

    def masked(self, x: str) -> str:
        return self._node("Gather", x, self._layout.masked)

    def masked_attention(self, query: str, key: str, value: str, how: Attention) -> str:
        return self._attention.at_masks(query, key, value, how)

    def neighbours(self, x: str, reach: int) -> str:
        node, graph, layout = self._node, self._graph, self._layout
        own = graph.unsqueeze(layout.numbers_below(graph.size(x, 0)), 1)
        taps, texts = layout.look_up(node("Add", own, graph.integers([*range(-reach, reach + 1)])))
        same_text = node("Cast", node("Equal", texts, layout.look_up(own)[1]), to=TensorProto.FLOAT)
        return graph.reshape(self.multiply(node("Gather", x, taps), graph.unsqueeze(same_text, 2)), 0, -1)

    def decode(self, x: str) -> str:
        return self._node("LogSoftmax", self._scores(self._pool(x) if self._pools else x))

    def _pool(self, x: str) -> str:
        """Adds the maxima, as [vocabulary, texts]. Returns the rows to score, of which a batch to pool has none."""
        node, graph, one = self._node, self._graph, self._graph.integers([1])
        boundaries = graph.constant(graph.input(BOUNDARIES_INPUT, TensorProto.INT64, ["ends"]), np.zeros(1, np.int64))
        texts, step = node("Sub", node("Size", boundaries), graph.integers(1)), graph.integers([POOLED_COLUMNS])

        def columns(index: str) -> str:
            places = node("Mul", index, step), node("Mul", node("Add", index, one), step)
            table, bias = (graph.slice(self._weight(name), *places) for name in (self._encoder.decoder, "decoder.bias"))
            logits = node("Gemm", x, table, bias, transB=1)

            def highest(text: str) -> str:
                first, end = (node("Gather", boundaries, node("Add", text, graph.integers([each]))) for each in (0, 1))
                return node("ReduceMax", graph.slice(logits, first, end), axes=[0])

            return node("Transpose", graph.concatenate_each(texts, 0, highest))

        steps = graph.integers(-(-len(self._encoder.weights["decoder.bias"]) // POOLED_COLUMNS))
        self.maxima[MAXIMA_OUTPUT] = graph.concatenate_each(node("Mul", node("Sign", texts), steps), 0, columns)
        return graph.slice(x, node("Gather", boundaries, graph.integers([-1])), graph.size(x, 0))

    def _scores(self, x: str) -> str:
        """Logits, or any numbers with the same softmax."""
        return self._logits(x)

    def _logits(self, x: str) -> str:
        # With the table on the left, the runtime reads it where it lies instead of packing a second copy.
        logits = self._node("Transpose", self._node("Gemm", self._weight(self._encoder.decoder), x, transB=1))
        return self.add(logits, self._weight("decoder.bias"))


def write_onnx(encoder: Encoder, folder: Path, ops: Callable[[Encoder, Graph], OnnxOps]) -> None:
    with (folder / WEIGHTS_FILE).open("wb") as weights_file:
        graph = Graph(weights_file)
        result = encoder.forward(built := ops(encoder, graph))
    (folder / ONNX_FILE).write_bytes(graph.serialize({GRAPH_OUTPUT: result} | built.maxima))
