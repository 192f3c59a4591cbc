"""Turns a program's steps into calls of kernels, once for all the batches up to a size."""

from collections import defaultdict
from typing import Any

import numpy as np

from anaume.bundle.manifest import Manifest
from anaume.bundle.program import PANEL, Program, Step
from model_server.backends.base import Floats, Ints
from model_server.backends.native.calls import Calls, Rounding, Value
from model_server.backends.native.operands import Texts
from model_server.backends.native.team import Team
from model_server.backends.native.weights import Weights


class Plan:
    """It holds one batch's activations. Each of a program's operations has a method, with "_" before its name."""

    def __init__(self, program: Program, manifest: Manifest, weights: Weights, team: Team, capacity: int) -> None:
        """Raises ValueError if a step does not fit its inputs or its weights."""
        self._program, self._manifest, self._weights, self.capacity = program, manifest, weights, capacity
        self._calls = Calls(team, capacity)
        self._tokens, self._masks, self._texts = np.zeros((3, 1), np.int64)
        self._token_ids, self._positions, self._masked_rows, self._masked_positions = np.zeros((4, capacity), np.int64)
        self._boundaries, self._masked_boundaries = np.zeros((2, capacity + 1), np.int64)
        self._taps: dict[int, Ints] = {}
        self.result = self._note_steps(program.steps)

    def run(self, token_ids: Ints, boundaries: Ints, masked: Ints) -> Floats:
        """The head's input at the `masked` places, which are in rising order. The next run writes over it."""
        tokens, lengths = np.arange(len(token_ids)), np.diff(boundaries)
        positions = tokens - np.repeat(boundaries[:-1], lengths)
        self._tokens[0], self._masks[0], self._texts[0] = len(tokens), len(masked), len(lengths)
        for target, source in (
            (self._token_ids, token_ids),
            (self._positions, positions),
            (self._masked_rows, masked),
            (self._masked_positions, positions[masked]),
            (self._boundaries, boundaries),
            (self._masked_boundaries, np.searchsorted(masked, boundaries)),
        ):
            target[: len(source)] = source
        for reach, sources in self._taps.items():
            near = positions[:, None] + (distances := np.arange(-reach, reach + 1))
            is_in_text = (near >= 0) & (near < np.repeat(lengths, lengths)[:, None])
            sources[: len(tokens)] = np.where(is_in_text, tokens[:, None] + distances, -1)
        self._calls.run()
        return self.result.floats[: len(masked)]

    def _note_steps(self, steps: list[Step]) -> Value:
        readers: defaultdict[int, list[int]] = defaultdict(list)
        for index, step in enumerate(steps):
            for each in step.inputs:
                readers[each].append(index)
        values: dict[int, Value] = {}
        for index, step in enumerate(steps):
            try:
                if index not in values:
                    values |= self._note_step(steps, index, [values[each] for each in step.inputs], readers[index])
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise ValueError(f"step {index}, {step.operation}: {error!r}") from None
            for each in {each for each in step.inputs if readers[each][-1] == index}:
                self._calls.release(values[each])
        return values[len(steps) - 1]

    def _note_step(self, steps: list[Step], index: int, inputs: list[Value], readers: list[int]) -> dict[int, Value]:
        """A result that is to be rounded is rounded at once if it can be, while it is still in the cache."""
        step, rounders = steps[index], [each for each in readers if steps[each].operation == "quantize"]
        note = getattr(self, f"_{step.operation}")
        if not rounders or not (step.operation == "norm" or (step.operation == "linear" and len(readers) == 1)):
            return {index: note(*inputs, **step.options)}
        options: dict[str, Any] = steps[rounders[0]].options
        rows, width, floats, rounded = note(*inputs, **step.options, rounding=self._weights.rounding(**options))
        return {index: Value(rows, width, floats), rounders[0]: Value(rows, width, rounded=rounded)}

    def _embed(self, width: int) -> Value:
        words, table = self._weights.matrices["words"], self._weights.arrays.get("positions")
        if len(words.words) * PANEL < self._manifest.vocabulary_size:
            raise ValueError("it has too few words")
        if table is not None and len(table) < self._manifest.max_tokens:
            raise ValueError("it has too few positions")
        return self._calls.embed(self._tokens, width, self._token_ids, words, self._positions, table)

    def _quantize(self, x: Value, smoothing: str | None = None) -> Value:
        return self._calls.quantize(x, self._weights.rounding(smoothing))

    def _linear(self, x: Value, name: str, bias: str, **options: Any) -> Value:
        return self._calls.linear(x, self._weights.matrices[name], self._weights.arrays[bias], **options)

    def _norm(self, x: Value, residual: Value | None = None, *, name: str, rounding: Rounding | None = None) -> Value:
        return self._calls.norm(
            x, residual, self._weights.pair(name, "weight", "bias"), self._program.epsilon, rounding
        )

    def _add(self, x: Value, y: Value) -> Value:
        return self._calls.combine(x, y, multiplies=False)

    def _multiply(self, x: Value, y: Value) -> Value:
        return self._calls.combine(x, y, multiplies=True)

    def _masked(self, x: Value) -> Value:
        return self._calls.gather(x, self._masks, self._masked_rows[:, None])

    def _neighbours(self, x: Value, reach: int) -> Value:
        sources = self._taps.setdefault(reach, np.zeros((self.capacity, 2 * reach + 1), np.int64))
        return self._calls.gather(x, self._tokens, sources)

    def _attention(self, *inputs: Any, **how: Any) -> Value:
        return self._attend(Texts(self._boundaries, self._boundaries, self._positions), *inputs, **how)

    def _masked_attention(self, *inputs: Any, **how: Any) -> Value:
        return self._attend(Texts(self._boundaries, self._masked_boundaries, self._masked_positions), *inputs, **how)

    def _attend(
        self, texts: Texts, query: Value, key: Value, value: Value, window: int | None, rotary: str, relative: str
    ) -> Value:
        turns = self._weights.pair(rotary, "cos", "sin") if rotary else None
        tables = self._weights.pair(relative, "keys", "queries") if relative else None
        sizes = self._manifest.max_tokens, self._program.heads, window
        return self._calls.attention((query, key, value), self._texts, texts, *sizes, turns, tables)
