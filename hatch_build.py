"""Compiles the native kernels while the package is built. Without a C compiler, it is built without them."""

import os
import platform
import shlex
import subprocess
import sysconfig
import tempfile
import zlib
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
    files = sorted(FOLDER.glob("kernels/*.[ch]"))
    flags.append(f"-DSOURCES_CHECKSUM={zlib.crc32(b''.join(map(Path.read_bytes, files)))}u")
    # A running server may have the old library mapped, so it is replaced and not written over.
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        sources, built = [str(each) for each in files if each.suffix == ".c"], Path(scratch, out.name)
        subprocess.run([*shlex.split(os.getenv("CC") or "cc"), *flags, "-o", str(built), *sources, "-lm"], check=True)
        built.replace(out)


class KernelsHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name in INSTRUCTION_SETS if FOLDER.exists() else ():
            library = FOLDER / f"kernels-{name}.so"
            try:
                compile_kernels(name, library)
            except (OSError, subprocess.CalledProcessError) as error:
                if os.getenv("REQUIRE_KERNELS"):
                    raise
                self.app.display_warning(f"The {name} kernels are left out: {error}")
                continue
            build_data["artifacts"].append(library.relative_to(FOLDER.parents[2]).as_posix())
            # They do not use Python's own interface, so they suit any version of it.
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}
