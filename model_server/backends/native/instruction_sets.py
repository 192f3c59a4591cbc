"""The kinds of CPU that the kernels are compiled for, and the shape of a multiply's tile on each."""

import platform
from typing import NamedTuple

from llvmlite import binding


class InstructionSet(NamedTuple):
    features: tuple[str, ...]
    """By their names in LLVM."""
    lanes: int
    """How many 32-bit numbers a register holds."""
    tile_rows: int
    """A tile has two registers of sums for each row, and they must all fit."""
    winograd_rows: tuple[bool, ...]
    """The rows of a tile with Winograd's inner product, and which of them use it. A mix keeps the CPU's adders and its
    multipliers equally busy."""

    @property
    def has_vnni(self) -> bool:
        return any("vnni" in feature for feature in self.features)


_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
# The fastest is last.
INSTRUCTION_SETS = {
    "plain": InstructionSet((), 4, 4, (True,) * 4),
    "avx2": InstructionSet(_AVX2, 8, 6, (True,) * 4),
    "avx-vnni": InstructionSet((*_AVX2, "avxvnni"), 8, 6, (True, True, False, True)),
    "avx512": InstructionSet(_AVX512, 16, 9, (True, True, False) * 3),
}
IS_X86 = platform.machine() == "x86_64"


def usable_instruction_sets() -> list[str]:
    """Those that this CPU and its system can run."""
    present = binding.get_host_cpu_features() if IS_X86 else {}
    return [name for name, each in INSTRUCTION_SETS.items() if all(map(present.get, each.features))]
