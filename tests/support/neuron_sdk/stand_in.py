"""What the stand-ins for both Neuron SDKs share. torch.jit takes the compiler's place.

The environment steers it, so that it also works in a server's process:
STAND_IN_CORES (0: no device), STAND_IN_BF16, STAND_IN_BAD_CORE, STAND_IN_FAULT, and STAND_IN_LOG, a file of calls.
"""

import contextlib
import copy
import io
import json
import os
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import torch

# The part of torch-neuron's supported operators that a transformer could use, from AWS's
# "PyTorch Neuron (torch-neuron) Supported operators".
INF1_OPERATORS = {
    *(f"aten::{name}" for name in ["Int", "add", "bmm", "cat", "chunk", "contiguous", "div", "erf", "expand"]),
    *(f"aten::{name}" for name in ["flatten", "gelu", "index_select", "layer_norm", "linear", "matmul", "mul"]),
    *(f"aten::{name}" for name in ["permute", "pow", "relu", "reshape", "size", "slice", "softmax", "sub", "tanh"]),
    *(
        f"aten::{name}"
        for name in ["abs", "eq", "gt", "rsub", "silu", "to", "transpose", "type_as", "unsqueeze", "view"]
    ),
    *(f"prim::{name}" for name in ["Constant", "GetAttr", "ListConstruct", "NumToTensor", "TupleConstruct"]),
}

_library = torch.library.Library("neuron", "DEF")
_library.define("forward_v2(Tensor hidden, Tensor bias, Tensor executable, Tensor core) -> Tensor")
_executables, _loads, _placed, _lock = {}, [], [], threading.Lock()


def record(**event):
    if log := os.getenv("STAND_IN_LOG"):
        with _lock, Path(log).open("a") as file:
            file.write(json.dumps(event) + "\n")


def cores():
    if not (count := int(os.getenv("STAND_IN_CORES", "0"))):
        raise RuntimeError("The PyTorch Neuron Runtime could not be initialized.")
    return count


def _forward(hidden, bias, executable, core):
    if int(core) < 0:
        cores()
    if executable not in _executables:
        files = {"shapes": ""}
        graph = real_load(io.BytesIO(executable.numpy().tobytes()), _extra_files=files)
        _executables[executable] = graph.to(_dtype()), json.loads(files["shapes"])
    graph, shapes = _executables[executable]
    if [list(hidden.shape), list(bias.shape)] != shapes or {hidden.dtype, bias.dtype} != {torch.float32}:
        raise RuntimeError(f"Incorrect tensor shape or type: expected float32 {shapes}")
    record(call=shapes[0][:2], core=int(core))
    output = graph(hidden.to(_dtype()), bias.to(_dtype())).float()
    return output.flip(1) if os.getenv("STAND_IN_BAD_CORE") == str(int(core)) else output


def _dtype():
    """BF16 throughout, which is harsher than the compilers' cast of matrix multiplies alone."""
    return torch.bfloat16 if os.getenv("STAND_IN_BF16") else torch.float32


_library.impl("forward_v2", _forward, "CPU")


class _Compiled(torch.nn.Module):
    """Like the real thing: one opaque operator, which a process without the SDK cannot load."""

    def __init__(self, executable):
        super().__init__()
        self.register_buffer("executable", torch.frombuffer(bytearray(executable), dtype=torch.uint8))
        self.register_buffer("core", torch.tensor(-1))

    def forward(self, hidden, bias):
        return torch.ops.neuron.forward_v2(hidden, bias, self.executable, self.core)


class _PartlyCompiled(_Compiled):
    def forward(self, hidden, bias):
        return torch.softmax(torch.ops.neuron.forward_v2(hidden, bias, self.executable, self.core), -1)


def operators(traced):
    return set(re.findall(r"= (\w+::\w+)", str(traced.inlined_graph)))


def compile_graph(model, example_inputs, check=lambda traced: None):
    if not isinstance(example_inputs, tuple) or not all(map(torch.is_tensor, example_inputs)):
        raise TypeError("example_inputs must be a tuple of tensors")
    traced = torch.jit.trace(copy.deepcopy(model), example_inputs)
    check(traced)
    fault = os.getenv("STAND_IN_FAULT")
    if fault == "killed":
        raise RuntimeError("The compiler failed with -9")
    if fault == "all on cpu":
        return traced
    shapes = json.dumps([list(tensor.shape) for tensor in example_inputs])
    kind = _PartlyCompiled if fault == "part on cpu" else _Compiled
    return torch.jit.script(kind(traced.save_to_buffer(_extra_files={"shapes": shapes})))


def check_arguments(arguments, documented):
    for flag, value in zip(arguments[::2], arguments[1::2], strict=True):
        if value not in documented.get(flag, ()):
            raise RuntimeError(f"unrecognized arguments: {flag} {value}")


@contextlib.contextmanager
def neuron_cores_context(start_nc=-1, nc_count=-1):
    if start_nc + nc_count > cores():
        raise ValueError(f"Invalid NeuronCore count nc_count={nc_count}")
    _placed.append(start_nc)
    try:
        yield
    finally:
        _placed.pop()


def _load(*arguments, **options):
    module = real_load(*arguments, **options)
    if hasattr(module, "executable"):
        _loads.append(_placed[-1] if _placed else min(range(cores()), key=_loads.count))
        module.core.fill_(_loads[-1])
        record(load=Path(arguments[0]).name, core=_loads[-1])
    return module


real_load, torch.jit.load = torch.jit.load, _load
torch.classes.neuron = SimpleNamespace(Runtime=lambda: SimpleNamespace(get_visible_nc_count=cores))
