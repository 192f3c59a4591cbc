"""Builds an ONNX graph.

The graph is written directly and not exported from torch. That makes sure that ONNX Runtime's fused operators
are used, and lets the weights stream to a file that the runtime can map into memory.
"""

import copy
import itertools
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from anaume.bundle.files import GRAPH_INPUTS, WEIGHTS_FILE

RUNTIME = "com.microsoft"
# Mapping needs offsets on a page boundary, and pages are up to 64 KiB.
_ALIGNMENT = 65_536


class Graph:
    """Nodes and constants, known by their outputs' names."""

    def __init__(self, weights_file: BinaryIO) -> None:
        self._file = weights_file
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._inputs = [
            helper.make_tensor_value_info(
                name, TensorProto.INT64, ["masks"] if name == "masked" else ["rows", "length"]
            )
            for name in GRAPH_INPUTS
        ]
        self._numbers = itertools.count()

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(self, count: int, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{operator}_{next(self._numbers)}" for _ in range(count)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs

    def input(self, name: str, kind: int, shape: list[str]) -> str:
        """One more input. A constant of the same name is its default."""
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def either(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """Only the nodes of the chosen branch run."""
        return self.node("If", condition, then_branch=self._branch(then), else_branch=self._branch(otherwise))

    def concatenate_each(self, count: str, width: int, part: Callable[[str], str]) -> str:
        """The matrices that `part` gives for each index below `count`, one under another."""
        index, going, done = (f"loop_{next(self._numbers)}" for _ in range(3))
        body = self._branch(lambda: self.node("Concat", done, part(index), axis=0))
        value = helper.make_tensor_value_info
        body.input.extend([value(index, TensorProto.INT64, []), value(going, TensorProto.BOOL, [])])
        body.input.append(value(done, TensorProto.FLOAT, None))
        body.node.append(helper.make_node("Identity", [going], [f"{going}_on"]))
        body.output.insert(0, value(f"{going}_on", TensorProto.BOOL, []))
        return self.node(
            "Loop", count, "", self.constant(f"no rows of {width}", np.zeros((0, width), np.float32)), body=body
        )

    def _branch(self, build: Callable[[], str]) -> GraphProto:
        """The nodes that `build` adds cannot be read from outside it."""
        start = len(self._nodes)
        result = helper.make_tensor_value_info(build(), TensorProto.FLOAT, None)
        nodes, self._nodes = self._nodes[start:], self._nodes[:start]
        return helper.make_graph(nodes, result.name, [], [result])

    def reshape(self, x: str, *shape: int) -> str:
        """A 0 keeps that axis's size."""
        return self.node("Reshape", x, self.integers(list(shape)))

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.node("Unsqueeze", x, self.integers(list(axes)))

    def size(self, x: str, axis: int) -> str:
        """As a vector of one number."""
        return self.node("Shape", x, start=axis, end=axis + 1)

    def slice(self, x: str, start: str, end: str, axis: int = 0) -> str:
        return self.node("Slice", x, start, end, self.integers([axis]))

    def constant(self, name: str, array: NDArray[Any]) -> str:
        if name in self._constants:
            return name
        if array.nbytes < _ALIGNMENT:
            self._constants[name] = numpy_helper.from_array(array, name)
            return name
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL)
        place = {"location": WEIGHTS_FILE, "offset": self._file.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._file.write(np.ascontiguousarray(array).data)
        self._constants[name] = tensor
        return name

    def unshared_constant(self, name: str, array: NDArray[Any]) -> str:
        """A constant with a new name at each use. The weights file still holds it once."""
        if name not in self._constants:
            return self.constant(name, array)
        alias = copy.deepcopy(self._constants[name])
        alias.name = f"{name}_{next(self._numbers)}"
        self._constants[alias.name] = alias
        return alias.name

    def integers(self, values: int | list[int]) -> str:
        return self.constant(f"int {values}", np.array(values, np.int64))

    def number(self, value: float) -> str:
        return self.constant(f"float {value}", np.array(value, np.float32))

    def serialize(self, results: dict[str, str]) -> bytes:
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in results]
        nodes = [*self._nodes, *(helper.make_node("Identity", [each], [name]) for name, each in results.items())]
        return serialize(
            helper.make_graph(nodes, "packed_encoder", self._inputs, outputs, list(self._constants.values()))
        )


def serialize(graph: GraphProto) -> bytes:
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
    return bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="anaume").SerializeToString()
    )
