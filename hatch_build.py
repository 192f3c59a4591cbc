"""Compiles the int16 kernels while the package is built. Without a C compiler, the package is built without them."""

import os
import platform
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path(__file__).with_name("model_server") / "backends/native"
_FLAGS = "-O3 -std=gnu11 -fPIC -shared -pthread -fvisibility=hidden -fopenmp-simd -fno-math-errno -fno-trapping-math"
_X86 = {
    "avx2": "-mavx2 -mfma",
    "avx512": "-mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mprefer-vector-width=512",
}
INSTRUCTION_SETS = {"portable": ""} | (_X86 if platform.machine() == "x86_64" else {})


def compile_kernels(instruction_set: str, out: Path, more_flags: Sequence[str] = ()) -> None:
    flags = [*_FLAGS.split(), *INSTRUCTION_SETS[instruction_set].split(), *more_flags]
    sources = sorted(map(str, FOLDER.glob("kernels/*.c")))
    subprocess.run([*shlex.split(os.getenv("CC") or "cc"), *flags, "-o", str(out), *sources, "-lm"], check=True)


class KernelsHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name in INSTRUCTION_SETS if FOLDER.exists() else ():
            library = FOLDER / f"kernels-{name}.so"
            library.unlink(missing_ok=True)  # A running server may have the old one mapped.
            try:
                compile_kernels(name, library)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"The {name} kernels for int16 are left out: {error}")
                continue
            build_data["artifacts"].append(library.relative_to(FOLDER.parents[2]).as_posix())
            # They do not use Python's own interface, so they suit any version of it.
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}
