"""Compiles the kernels for an instruction set, keeps the result, and loads it.

Numba runs in a process of its own. So a server never pays for importing it, any machine can compile for any
instruction set, and a program's own use of Numba keeps its settings.
"""

import binascii
import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import platformdirs
from llvmlite import binding

from anaume.bundle import program
from anaume.errors import AnaumeError
from model_server.backends.native.instruction_sets import INSTRUCTION_SETS, IS_X86
from model_server.backends.native.operands import KERNELS

log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_SOURCES = [Path(program.__file__), *map(_HERE.joinpath, ("instruction_sets.py", "library.py", "operands.py"))]
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Library:
    addresses: dict[str, int]
    walk: Callable[..., int]
    """It runs without the GIL."""
    owners: object
    """The code stays in memory for as long as these do."""


def load_library(instruction_set: str, checks_bounds: bool = False) -> Library:
    with _loading:
        return _load(instruction_set, checks_bounds)


@functools.cache
def _load(instruction_set: str, checks_bounds: bool) -> Library:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    linker = binding.JITLibraryBuilder().add_object_img(machine_code(instruction_set, checks_bounds))
    for name in (*KERNELS, "walk"):
        linker.export_symbol(f"anaume_{name}")
    # LLVM's other linker may put the code too far from its constants, and then aborts the process.
    jit = binding.create_lljit_compiler(use_jit_link=True)
    linked = linker.add_current_process().link(jit, "kernels")
    walk = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 4)(linked["anaume_walk"])
    return Library({name: linked[f"anaume_{name}"] for name in KERNELS}, walk, (linked, jit))


def machine_code(instruction_set: str, checks_bounds: bool = False) -> bytes:
    """It is kept beside the source, as Python's own compiled files are, or else in the user's cache."""
    sources = [each.read_bytes() for each in (*_SOURCES, *sorted(_HERE.glob("kernels/*.py")))]
    identity = repr((sources, version("numba"), version("llvmlite"), sys.platform, platform.machine(), checks_bounds))
    name = f"{instruction_set}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.o"
    places = [_HERE / "kernels/__pycache__" / name]
    with suppress(RuntimeError):  # A user may have no home.
        places.append(platformdirs.user_cache_path("anaume-kernels") / name)
    for place in places:
        with suppress(OSError):
            # The code is preceded by its digest, so that a file that was cut short is compiled again and never run.
            if (kept := place.read_bytes())[:32] == hashlib.sha256(kept[32:]).digest():
                return kept[32:]
    code = _compile(instruction_set, checks_bounds)
    for place in places:
        with suppress(OSError):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(hashlib.sha256(code).digest() + code)
            break
    return code


def compile_for_every_cpu() -> None:
    """For an image, which may run on any of them."""
    for each in INSTRUCTION_SETS if IS_X86 else ["plain"]:
        machine_code(each)


def _compile(instruction_set: str, checks_bounds: bool) -> bytes:
    log.info("Compiling the %s kernels, which takes some seconds the first time", instruction_set)
    # Without the last feature, LLVM splits VNNI instructions in two to shorten a chain that is not the limit here.
    features = (*INSTRUCTION_SETS[instruction_set].features, *["fast-dpwssd"] * IS_X86)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | {
        "ANAUME_KERNEL_TARGET": instruction_set,
        "NUMBA_CPU_NAME": "x86-64" if IS_X86 else "generic",
        "NUMBA_CPU_FEATURES": ",".join(f"+{each}" for each in features),
        "NUMBA_BOUNDSCHECK": str(int(checks_bounds)),
        "NUMBA_OPT": "0",  # The whole is optimized once, at the end.
        "PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path),
    }
    command = [sys.executable, "-m", f"{__package__}.kernels"]
    result = subprocess.run(command, env=environment, cwd=_HERE.parents[2], capture_output=True, check=False)
    if not (found := re.search(rb"<object>(\w+)</object>", result.stdout)):
        cause = result.stderr.decode(errors="replace").strip() or f"The compiler's exit status was {result.returncode}."
        raise AnaumeError(f"The {instruction_set} kernels did not compile. An fp32 bundle does not need them.\n{cause}")
    return binascii.unhexlify(found[1])
