"""A bundle's weights in memory, and the choice of how to multiply by them."""

import functools
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.program import BLOCK, INT16_MAX, PANEL, Program
from model_server.backends.native.calls import Calls, Pair, Rounding, Value, as_matrix, zeros
from model_server.backends.native.library import Library
from model_server.backends.native.operands import Matrix
from model_server.backends.native.team import Team

_TIMED_ROWS, _TIMED_TURNS = 72, 9


class Weights:
    def __init__(self, path: Path, program: Program, team: Team) -> None:
        # They are read and not mapped, because writing over a mapped file would change the answers.
        memory = zeros((path.stat().st_size,), np.uint8)
        with path.open("rb") as file:
            file.readinto(memory.data)
        self.arrays: dict[str, NDArray[Any]] = {
            name: np.ndarray(each.shape, each.dtype, memory, each.offset) for name, each in program.arrays.items()
        }
        self._largest_input = program.largest_input
        can_pair = program.largest_input + program.largest_weight <= INT16_MAX and winograd_is_faster(team.library)
        calls = Calls(team, 0)
        self.matrices: dict[str, Matrix] = {}
        for name in [each.removesuffix(".codes") for each in self.arrays if each.endswith(".codes")]:
            codes, scales = self.pair(name, "codes", "scales")
            matrix = as_matrix(codes, scales)
            self.matrices[name] = calls.pair_weights(matrix) if can_pair and codes.dtype == np.int16 else matrix
        if can_pair:
            calls.run()

    def pair(self, name: str, first: str, second: str) -> Pair:
        return self.arrays[f"{name}.{first}"], self.arrays[f"{name}.{second}"]

    def rounding(self, smoothing: str | None = None) -> Rounding:
        return Rounding(self._largest_input, self.pair(smoothing, "shift", "gain") if smoothing else None)


@functools.cache
def winograd_is_faster(library: Library) -> bool:
    """That depends on how many adders the CPU has for each multiplier. Both ways give the same integers."""
    with closing(Team(library, 1)) as team:
        first, codes = Calls(team, _TIMED_ROWS), zeros((BLOCK // PANEL, BLOCK // 2, PANEL, 2), np.int16)
        x = first.quantize(
            Value(np.array([_TIMED_ROWS]), BLOCK, np.ones((_TIMED_ROWS, BLOCK), np.float32)), Rounding(1)
        )
        plain = as_matrix(codes, zeros((len(codes), 1, PANEL), np.float32))
        ways = [(Calls(team, _TIMED_ROWS), each) for each in (plain, first.pair_weights(plain))]
        first.run()
        for calls, matrix in ways:
            for _ in range(8):
                calls.release(calls.linear(x, matrix, zeros((BLOCK,), np.float32), BLOCK))
        turns = [[_seconds(calls) for calls, _ in ways] for _ in range(_TIMED_TURNS)]
    return bool(np.argmin(np.min(turns, 0)))


def _seconds(calls: Calls) -> float:
    started = time.thread_time()
    calls.run()
    return time.thread_time() - started
