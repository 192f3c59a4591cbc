"""Makes a table's calls in order, together with any other threads that walk the same table."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from model_server.backends.native.kernels.primitives import I32, I64, Site, address, atomic_add, atomic_read, primitive
from model_server.backends.native.operands import Cell, Indexes1, Indexes2, Part

_KERNEL, _ROWS, _CHUNK, _GROUPS, _CLAIMED, _DONE, _ARGUMENTS = map(int, Cell)
_sched_yield = types.ExternalFunction("sched_yield", types.int32())


@primitive(types.int64)
def _call(site: Site, kernel: Any, arguments: Any, part: Any) -> Any:
    """Numba's functions take places for their result and their exception first, and return 0 unless they raise."""
    places = [cgutils.alloca_once(site.builder, I64) for _ in range(2)]
    values = [*places, arguments, *cgutils.unpack_tuple(site.builder, part)]
    function = site.pointer(kernel, ir.FunctionType(I32, [each.type for each in values]))
    return site.builder.zext(site.builder.call(function, values), I64)


def walk(part: Part, table: Indexes2, threads: Indexes1, failures: Indexes1) -> None:
    """Each thread takes the next part when it is free, so one that loses its core holds up only the part that it has.

    A thread may join at any time. It leaves between parts once `threads`, which may change, no longer includes it.
    """
    for call in range(len(table)):
        claimed, done = address(table, (call, _CLAIMED), (1,)), address(table, (call, _DONE), (1,))
        rows, groups = atomic_read(table[call, _ROWS]), table[call, _GROUPS]
        chunks = -(-rows // table[call, _CHUNK])
        while atomic_read(done) < chunks * groups:
            if part.thread >= atomic_read(address(threads, (0,), (1,))):
                return
            if atomic_read(claimed) >= chunks * groups:
                _sched_yield()  # The gateway may need the core.
                continue
            chunk, group = divmod(atomic_add(claimed, 1), groups)
            if chunk < chunks:
                own = Part(chunk * rows // chunks, (chunk + 1) * rows // chunks, group, part.thread)
                if _call(table[call, _KERNEL], address(table, (call, _ARGUMENTS), (1,)), own):
                    failures[0] = 1
                atomic_add(done, 1)
