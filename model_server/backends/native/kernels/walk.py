"""Makes a table's calls in order, together with any other threads that walk the same table."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from model_server.backends.native.kernels.primitives import I32, I64, Site, address, atomic_add, atomic_read, primitive
from model_server.backends.native.operands import Cell, Indexes1, Indexes2, Indexes3, Part

_KERNEL, _ROWS, _CHUNK, _GROUPS, _ARGUMENTS = map(int, Cell)
_sched_yield = types.ExternalFunction("sched_yield", types.int32())


@primitive(types.int64)
def _call(site: Site, kernel: Any, arguments: Any, part: Any) -> Any:
    """Numba's functions take places for their result and their exception first, and return 0 unless they raise."""
    places = [cgutils.alloca_once(site.builder, I64) for _ in range(2)]
    values = [*places, arguments, *cgutils.unpack_tuple(site.builder, part)]
    function = site.pointer(kernel, ir.FunctionType(I32, [each.type for each in values]))
    return site.builder.zext(site.builder.call(function, values), I64)


def walk(part: Part, table: Indexes2, progress: Indexes3, threads: Indexes1, failures: Indexes1) -> None:
    """Each call's parts are dealt out in equal ranges. A thread begins with its own, so it keeps working on the rows
    that are in its cache. It then takes what is left of the others, so one that loses its core holds up only one part.

    A thread may join at any time. It leaves between parts once `threads`, which may change, no longer includes it.
    `progress[call, range, 0]` counts the parts that were taken, and one more range counts all that are done.
    """
    ranges, allowed = progress.shape[1] - 1, address(threads, (0,), (1,))
    for call in range(len(table)):
        rows, groups = atomic_read(table[call, _ROWS]), table[call, _GROUPS]
        chunks, done = -(-rows // table[call, _CHUNK]), address(progress, (call, ranges, 0), (1,))
        count, turn = chunks * groups, 0
        while atomic_read(done) < count:
            if part.thread >= atomic_read(allowed):
                return
            if turn == ranges:
                _sched_yield()  # The gateway may need the core.
                continue
            own = (part.thread + turn) % ranges
            index = own * count // ranges + atomic_add(address(progress, (call, own, 0), (1,)), 1)
            if index >= (own + 1) * count // ranges:
                turn += 1
                continue
            chunk, group = divmod(index, groups)
            taken = Part(chunk * rows // chunks, (chunk + 1) * rows // chunks, group, part.thread)
            if _call(table[call, _KERNEL], address(table, (call, _ARGUMENTS), (1,)), taken):
                failures[0] = 1
            atomic_add(done, 1)
