"""Carries out a program's steps for one batch. Values have the shape [tokens, width], with no padding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anaume.bundle.program import BLOCK, PANEL, Program
from model_server.backends.base import Floats, Ints
from model_server.backends.native.calls import Calls, Matrix, Queries, Rounded


class Steps:
    """Each public method is one of the operations that a step can name, except `decode`, which runs the head.

    A result is filled in only when the calls are run, so a step that reads one in NumPy runs them first.
    """

    def __init__(
        self,
        program: Program,
        arrays: Mapping[str, Any],
        calls: Calls,
        token_ids: Ints,
        boundaries: Ints,
        masked: Ints,
    ) -> None:
        """`masked` has the masks' places among the tokens, in order."""
        self._program, self._arrays, self._calls = program, arrays, calls
        self._token_ids, self._boundaries, self._masked = token_ids, boundaries, masked
        self._positions = np.arange(len(token_ids)) - np.repeat(boundaries[:-1], np.diff(boundaries))

    def embed(self, width: int) -> Floats:
        codes, scales = self._matrix("words")
        panels, columns = np.divmod(self._token_ids, PANEL)
        words = codes[panels, :, columns].reshape(len(panels), -1)[:, :width]
        x: Floats = words * np.repeat(scales[panels, :, columns], BLOCK, 1)[:, :width]
        return x + self._arrays["positions"][self._positions] if "positions" in self._arrays else x

    def quantize(self, x: Floats, smoothing: str | None = None) -> Rounded:
        return self._calls.quantize(x, self._pair(smoothing, "shift", "gain") if smoothing else None)

    def linear(self, x: Rounded, name: str, bias: str, outputs: int, activation: str | None = None) -> Floats:
        return self._calls.linear(x, self._matrix(name), self._arrays[bias], outputs, activation)

    def decode(self, x: Floats, name: str, bias: str, outputs: int, smoothing: str | None = None) -> Floats:
        return self.linear(self.quantize(x, smoothing), name, bias, outputs)

    def norm(self, x: Floats, residual: Floats | None = None, *, name: str) -> Floats:
        return self._calls.norm(x, residual, *self._pair(name, "weight", "bias"), self._program.epsilon)

    def add(self, x: Floats, y: Floats) -> Floats:
        return self._calls.combine(x, y, multiplies=False)

    def multiply(self, x: Floats, y: Floats) -> Floats:
        return self._calls.combine(x, y, multiplies=True)

    def masked(self, x: Floats) -> Floats:
        self._calls.run()
        return x[self._masked]

    def neighbours(self, x: Floats, reach: int) -> Floats:
        def tap(distance: int) -> Any:
            same_text = np.roll(self._positions, -distance) == self._positions + distance
            return np.where(same_text[:, None], np.roll(x, -distance, 0), np.float32(0))

        self._calls.run()
        return np.concatenate([tap(distance) for distance in range(-reach, reach + 1)], 1)

    def attention(self, query: Floats, key: Floats, value: Floats, **how: Any) -> Floats:
        return self._attend((query, key, value), Queries(self._boundaries, self._positions), **how)

    def masked_attention(self, query: Floats, key: Floats, value: Floats, **how: Any) -> Floats:
        queries = Queries(np.searchsorted(self._masked, self._boundaries), self._positions[self._masked])
        return self._attend((query, key, value), queries, **how)

    def _attend(
        self, inputs: tuple[Floats, Floats, Floats], queries: Queries, window: int | None, rotary: str, relative: str
    ) -> Floats:
        turns = self._pair(rotary, "cos", "sin") if rotary else None
        tables = self._pair(relative, "keys", "queries") if relative else None
        return self._calls.attention(inputs, queries, self._boundaries, self._program.heads, window, turns, tables)

    def _matrix(self, name: str) -> Matrix:
        return Matrix(*self._pair(name, "codes", "scales"))

    def _pair(self, name: str, first: str, second: str) -> tuple[Any, Any]:
        return self._arrays[f"{name}.{first}"], self._arrays[f"{name}.{second}"]
