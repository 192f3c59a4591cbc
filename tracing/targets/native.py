"""The native target: records the forward pass as a program, with its matrices as integers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.files import PROGRAM_FILE, WEIGHTS_FILE
from anaume.bundle.manifest import Signature
from anaume.bundle.program import (
    ALIGNMENT,
    INT16_MAX,
    PANEL,
    WINOGRAD_INPUT,
    WINOGRAD_WEIGHT,
    Array,
    Head,
    Program,
    Step,
)
from tracing.architectures.base import Activation, Attention, Encoder
from tracing.targets.panels import pack_int8, round_matrix
from tracing.targets.quantize import Input, Int8Linear

NATIVE_SIGNATURE = Signature(
    inputs={"token_ids": "int64[tokens]", "boundaries": "int64[texts + 1]", "masked": "int64[masks]"},
    outputs={"logits": "float32[masks, vocabulary]"},
)


def write_native(encoder: Encoder, folder: Path, int8_layers: dict[str, Int8Linear], uses_winograd: bool) -> None:
    """Every other matrix gets 16 bits."""
    largest_weight, largest_input = (WINOGRAD_WEIGHT, WINOGRAD_INPUT) if uses_winograd else (INT16_MAX, INT16_MAX)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        encoder.forward(recorder := _Recorder(encoder, file, int8_layers, largest_weight))
    program = Program(
        heads=encoder.heads,
        epsilon=encoder.epsilon,
        arrays=recorder.arrays,
        steps=recorder.steps,
        head=recorder.head,
        largest_weight=largest_weight,
        largest_input=largest_input,
    )
    (folder / PROGRAM_FILE).write_text(program.model_dump_json())


class _Recorder:
    """Each operation notes a step and stores its weights. A value is the number of the step that gives it."""

    head: Head

    def __init__(self, encoder: Encoder, file: BinaryIO, int8_layers: dict[str, Int8Linear], largest: int) -> None:
        self._largest = largest
        self._weights, self._decoder, self._file, self._int8 = encoder.weights, encoder.decoder, file, int8_layers
        self._smoothings: dict[Input, str] = {}
        self.arrays: dict[str, Array] = {}
        self.steps: list[Step] = []

    def tokens(self) -> tuple[int, int]:
        return -1, -1  # Only `embed` reads these, and the backend has them.

    def embed(self, token_ids: int, position_ids: int) -> int:
        self._store_matrix("words", lambda: round_matrix(self._floats("words"), self._largest))
        if "positions" in self._weights:
            self._store_floats("positions")
        return self._step("embed", width=self._weights["words"].shape[1])

    def linear(self, name: str, x: int, activation: Activation | None = None) -> int:
        options = self._store_layer(name, f"{name}.weight")
        rounded = self._step("quantize", x, smoothing=options.pop("smoothing"))
        return self._step("linear", rounded, **options, activation=activation)

    def norm(self, name: str, x: int, residual: int | None = None) -> int:
        self._store_floats(f"{name}.weight", f"{name}.bias")
        return self._step("norm", x, *([] if residual is None else [residual]), name=name)

    def add(self, x: int, y: int) -> int:
        return self._step("add", x, y)

    def multiply(self, x: int, y: int) -> int:
        return self._step("multiply", x, y)

    def neighbours(self, x: int, reach: int) -> int:
        return self._step("neighbours", x, reach=reach)

    def masked(self, x: int) -> int:
        return self._step("masked", x)

    def attention(self, query: int, key: int, value: int, how: Attention) -> int:
        return self._step("attention", query, key, value, **self._store_tables(how))

    def masked_attention(self, query: int, key: int, value: int, how: Attention) -> int:
        return self._step("masked_attention", query, key, value, **self._store_tables(how))

    def decode(self, x: int) -> int:
        self.head = Head(**self._store_layer("decoder", self._decoder))
        return x

    def _step(self, operation: Any, *inputs: int, **options: str | int | None) -> int:
        """A step is not repeated, so the query, the key and the value share one rounding of their input."""
        steps, step = self.steps, Step(operation=operation, inputs=list(inputs), options=options)
        if step not in steps:
            steps.append(step)
        return steps.index(step)

    def _store_tables(self, how: Attention) -> dict[str, Any]:
        if how.rotary:
            self._store_floats(f"{how.rotary}.cos", f"{how.rotary}.sin")
        if how.relative:
            self._store_floats(f"{how.relative}.keys", f"{how.relative}.queries", spare=ALIGNMENT)
        return how._asdict()

    def _store_layer(self, name: str, matrix: str) -> dict[str, Any]:
        outputs, bias, smoothing = len(self._weights[matrix]), f"{name}.bias", None
        if layer := self._int8.get(name):
            smoothing, matrix, added = self._smoothings.setdefault(layer.input, name), name, layer.bias.numpy()
            self._store(f"{smoothing}.shift", layer.input.shift.numpy())
            self._store(f"{smoothing}.gain", layer.input.gain.numpy())
            self._store_matrix(matrix, lambda: pack_int8(layer.codes.numpy(), layer.scales.numpy()))
        else:
            added = self._floats(bias) if bias in self._weights else np.zeros(outputs, np.float32)
            self._store_matrix(matrix, lambda: round_matrix(self._floats(matrix), self._largest))
        self._store(bias, np.pad(added, (0, -outputs % PANEL)))
        return {"name": matrix, "bias": bias, "outputs": outputs, "smoothing": smoothing}

    def _store_matrix(self, name: str, pack: Callable[[], tuple[NDArray[Any], NDArray[Any]]]) -> None:
        if f"{name}.codes" not in self.arrays:
            codes, scales = pack()
            self._store(f"{name}.codes", codes)
            self._store(f"{name}.scales", scales)

    def _store_floats(self, *names: str, spare: int = 0) -> None:
        for name in names:
            array = self._floats(name)
            self._store(name, np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)]))

    def _floats(self, name: str) -> NDArray[np.float32]:
        return self._weights[name].detach().numpy()

    def _store(self, name: str, array: NDArray[Any]) -> None:
        if name not in self.arrays:
            self._file.write(bytes(-self._file.tell() % ALIGNMENT))
            place = {"offset": self._file.tell(), "dtype": array.dtype.str, "shape": array.shape}
            self.arrays[name] = Array.model_validate(place)
            self._file.write(np.ascontiguousarray(array).data)
