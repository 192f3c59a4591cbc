"""The fp32 ONNX target, which reads a large vocabulary's table only for the tokens that can matter.

The table can be half of a model's weights, and a lone request waits for memory to deliver them. So a pass over
an int8 copy picks a shortlist, which is then scored in fp32 along with any tokens that requests name. The other
tokens keep their rough scores, which reach an answer only through the softmax's total.
"""

import math
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto

from anaume.bundle.files import NAMED_INPUT, SHORTLIST_INPUT
from tracing.architectures.base import Encoder
from tracing.targets.onnx_graph import RUNTIME
from tracing.targets.onnx_ops import OnnxOps, write_onnx

_SHORTLIST = 512
_SMALLEST_VOCABULARY = 32 * _SHORTLIST
# The largest error allowed in a rough logit, as estimated from the weights. It moves a score by about 0.00002.
_LARGEST_ERROR = 0.03
# Inputs of seven bits cannot overflow on a CPU without VNNI. A coarse and a fine one together are precise enough.
_LARGEST_CODE = 63.0


class _ShortlistOps(OnnxOps):
    def _scores(self, x: str) -> str:
        asked = self._graph.input(SHORTLIST_INPUT, TensorProto.BOOL, [])
        return self._graph.either(asked, lambda: self._shortlisted(x), lambda: self._logits(x))

    def _shortlisted(self, x: str) -> str:
        node, graph = self._node, self._graph
        table, bias = self._encoder.weights[self._encoder.decoder], self._weight("decoder.bias")
        # Subtracting the mean row leaves the softmax unchanged, and gives int8 more range for the differences.
        mean = table.mean(0)
        rough = node("Add", self._rough_product(x, table - mean), bias)
        _, best = graph.node_with_outputs(2, "TopK", rough, graph.integers([_SHORTLIST]), sorted=0)
        named = graph.constant(graph.input(NAMED_INPUT, TensorProto.INT64, ["named"]), np.zeros(1, np.int64))
        one_row_a_mask = node("Concat", node("Shape", best, end=1), graph.integers([1]), axis=0)
        best = node("Concat", best, node("Expand", named, one_row_a_mask), axis=1)
        rows = node("Gather", self._weight(self._encoder.decoder), best)
        exact = node("Reshape", node("MatMul", rows, graph.unsqueeze(x, 2)), node("Shape", best))
        exact = node("Sub", exact, node("MatMul", x, graph.constant("decoder.mean", mean[:, None].numpy())))
        return node("ScatterElements", rough, best, node("Add", exact, node("Gather", bias, best)), axis=1)

    def _rough_product(self, x: str, table: torch.Tensor) -> str:
        node, constant, number = self._node, self._graph.constant, self._graph.number
        largest = node("Max", node("ReduceMax", node("Abs", x), axes=[1]), number(1e-9))
        step = node("Div", largest, number(_LARGEST_CODE))
        scaled = node("Div", x, step)
        coarse = node("Round", scaled)
        fine = node("Round", node("Mul", node("Sub", scaled, coarse), number(2 * _LARGEST_CODE)))
        codes = node("Add", node("Concat", coarse, fine, axis=0), number(_LARGEST_CODE))
        scales = _scales(table)
        products = node(
            "MatMulIntegerToFloat",
            node("Cast", codes, to=TensorProto.UINT8),
            constant("decoder.codes", (table / scales[:, None]).round().to(torch.int8).T.numpy()),
            node("Concat", step, node("Div", step, number(2 * _LARGEST_CODE)), axis=0),
            constant("decoder.scales", scales.numpy()),
            constant("decoder.input_zero", np.array(_LARGEST_CODE, np.uint8)),
            constant("decoder.weight_zero", np.array(0, np.int8)),
            domain=RUNTIME,
        )
        return node("Add", *self._graph.node_with_outputs(2, "Split", products, axis=0))


def write_fp32_onnx(encoder: Encoder, folder: Path) -> dict[str, str]:
    """Returns the inputs that the graph has beside a batch's."""
    shortlisted = _shortlist_pays(encoder)
    write_onnx(encoder, folder, _ShortlistOps if shortlisted else OnnxOps)
    return {SHORTLIST_INPUT: "bool[]", NAMED_INPUT: "int64[named]"} if shortlisted else {}


def _shortlist_pays(encoder: Encoder) -> bool:
    table = encoder.weights[encoder.decoder]
    if len(table) < _SMALLEST_VOCABULARY:
        return False
    input_size = torch.cat([encoder.weights["head_norm.weight"], encoder.weights["head_norm.bias"]]).norm()
    rounding = _scales(table - table.mean(0)).square().mean().sqrt() / math.sqrt(12)
    return float(input_size * rounding) <= _LARGEST_ERROR


def _scales(table: torch.Tensor) -> torch.Tensor:
    return (table.abs().amax(1) / 127).clamp(min=1e-12)
