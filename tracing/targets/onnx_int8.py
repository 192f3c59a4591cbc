"""ONNX nodes for the layers that run in int8."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from anaume.bundle.files import OVERFLOW_FILE
from tracing.architectures.base import Encoder
from tracing.targets.onnx_graph import RUNTIME, Graph, serialize
from tracing.targets.onnx_ops import OnnxOps, write_onnx
from tracing.targets.quantize import Input, Int8Linear

_ZERO = 128


class _Int8Ops(OnnxOps):
    def __init__(self, encoder: Encoder, graph: Graph, layers: dict[str, Int8Linear], pools: bool) -> None:
        super().__init__(encoder, graph, pools)
        self._layers = layers
        self._prepared: dict[tuple[str, Input], tuple[str, str, str]] = {}

    def _affine(self, name: str, x: str) -> str:
        if name not in self._layers:
            return super()._affine(name, x)
        layer, constant = self._layers[name], self._graph.constant
        if (x, layer.input) not in self._prepared:
            self._prepared[x, layer.input] = self._prepare(name, layer.input, x)
        codes, step, zero_point = self._prepared[x, layer.input]
        # On a CPU without VNNI the runtime makes each node's weights unsigned, and fails if two nodes share them.
        unshared = self._graph.unshared_constant
        output = self._node(
            "MatMulIntegerToFloat",
            codes,
            unshared(f"{name}.codes", layer.codes.T.numpy()),
            step,
            constant(f"{name}.scales", layer.scales.numpy()),
            constant(f"{name}.input_zero", np.array(0 if layer.input.one_sided else _ZERO, np.uint8)),
            unshared(f"{name}.weight_zero", np.array(0, np.int8)),
            domain=RUNTIME,
        )
        # Not the operator's own bias, which it would multiply by each token's step.
        output = self._node("Add", output, constant(f"{name}.shifted_bias", layer.bias.numpy()))
        if not layer.input.one_sided:
            return output
        # The operator takes one zero point for all tokens, so each token's own is taken off afterwards.
        sums = constant(f"{name}.sums", (layer.codes.sum(1) * layer.scales).numpy()[None])
        return self._node("Gemm", self._node("Mul", zero_point, step), sums, output, alpha=-1.0)

    def _prepare(self, name: str, how: Input, x: str) -> tuple[str, str, str]:
        """The codes, and each token's step and zero point."""
        node, constant, number = self._node, self._graph.constant, self._graph.number
        x = node("Sub", x, constant(f"{name}.shift", how.shift.numpy()))
        x = node("Mul", x, constant(f"{name}.gain", how.gain.numpy()))
        above = node("Max", node("ReduceMax", x, axes=[1]), number(1e-9))
        below = node("Relu", node("Neg", node("ReduceMin", x, axes=[1])))
        if how.one_sided:
            step = node("Div", node("Add", above, below), number(255.0))
            zero_point = node("Round", node("Div", below, step))
        else:
            step = node("Div", node("Max", above, below), number(127.0))
            zero_point = node("Expand", number(float(_ZERO)), node("Shape", step))
        unsigned = node("Cast", self._graph.reshape(zero_point, -1), to=TensorProto.UINT8)
        return node("QuantizeLinear", x, self._graph.reshape(step, -1), unsigned, axis=0), step, zero_point

    def _scores(self, x: str) -> str:
        return self._affine("decoder", x)


def write_int8_onnx(encoder: Encoder, folder: Path, layers: dict[str, Int8Linear], pools: bool) -> None:
    """A graph that `pools` also needs the vocabulary's table in fp32."""
    write_onnx(encoder, folder, lambda encoder, graph: _Int8Ops(encoder, graph, layers, pools))
    (folder / OVERFLOW_FILE).write_bytes(_overflow_test())


def _overflow_test() -> bytes:
    """A multiply by the largest weights, for the model server to try on its own CPU."""
    node = helper.make_node("MatMulInteger", ["codes", "weights"], ["sums"])
    codes = helper.make_tensor_value_info("codes", TensorProto.UINT8, ["rows", 64])
    sums = helper.make_tensor_value_info("sums", TensorProto.INT32, ["rows", 64])
    weights = numpy_helper.from_array(np.full((64, 64), 127, np.int8), "weights")
    return serialize(helper.make_graph([node], "overflow_test", [codes], [sums], [weights]))
