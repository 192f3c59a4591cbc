"""Finds and opens the compiled kernels, and starts their threads."""

import ctypes
import functools
import logging
import zlib
from pathlib import Path

from anaume.errors import AnaumeError

log = logging.getLogger(__name__)

_SOURCES = Path(__file__).with_name("kernels")
_ADVICE = (
    "Install a C compiler: GCC 9 or newer, or Clang. Then compile them with "
    "'pip install --verbose --force-reinstall --no-deps --no-cache-dir SOURCE', "
    "where SOURCE is anaume's checkout or git URL. 'make run' does that by itself."
)
# In the order of their numbers in the kernels.
INSTRUCTION_SETS = ("portable", "avx2", "avx512")


@functools.cache
def open_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    # In a checkout the source can change after it was compiled, and a call with other arguments would then crash.
    sources = b"".join(each.read_bytes() for each in sorted(_SOURCES.glob("*.[ch]")))
    if ctypes.c_uint32.in_dll(library, "sources_checksum").value != zlib.crc32(sources):
        raise OSError(f"{path} was compiled from other sources")
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.instruction_set.restype = number
    library.pool_open.restype, library.pool_open.argtypes = pointer, [number]
    library.pool_close.restype, library.pool_close.argtypes = None, [pointer]
    library.make_calls.restype, library.make_calls.argtypes = number, [pointer, pointer, pointer, number]
    return library


def usable_libraries() -> dict[str, Path]:
    """Those that were compiled and that this CPU can run, by instruction set. The fastest is last."""
    paths = {name: Path(__file__).with_name(f"kernels-{name}.so") for name in INSTRUCTION_SETS}
    try:
        usable = INSTRUCTION_SETS[: open_library(paths["portable"]).instruction_set() + 1]
        found = {name: paths[name] for name in usable if paths[name].exists() and open_library(paths[name])}
    except OSError as error:
        raise AnaumeError(f"int16 and other native bundles need anaume's kernels ({error}). {_ADVICE}") from None
    if usable[-1] not in found:
        log.warning("The %s kernels, which are the fastest for this CPU, are missing. %s", usable[-1], _ADVICE)
    return found


class Pool:
    """The threads that share each call of a kernel. The calling thread counts as one of them."""

    def __init__(self, library: Path, threads: int) -> None:
        self.library = open_library(library)
        if not (address := self.library.pool_open(threads)):
            raise MemoryError
        self.address = address

    def close(self) -> None:
        self.library.pool_close(self.address)
        del self.address
