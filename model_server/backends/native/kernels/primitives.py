"""What Numba lacks: vectors, addresses and atomic counters. Each function here writes a few LLVM instructions.

A vector has LANES numbers on every CPU, and no sum is reordered, so the results do not depend on the registers' width.
A plain number beside a vector stands for a vector of that number.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model

from model_server.backends.native.operands import LANES

Vector: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]
I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
# With no reference counts and no checks for division by zero, compiled code needs nothing of Numba when it runs.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
compiled: Callable[[Function], Function] = register_jitable(**OPTIONS)
inlined: Callable[[Function], Function] = register_jitable(**OPTIONS, forceinline=True)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"vector_of_{element}")


FLOATS, INTS, FLAGS = (_VectorType(each) for each in (types.float32, types.int32, types.boolean))


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), LANES))


class Site:
    """The place in a kernel where a primitive is called."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types, self.returns = context, builder, signature.args, signature.return_type

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [each.type for each in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def splat(self, number: Any, lanes: int = LANES) -> Any:
        empty = ir.VectorType(number.type, lanes)(None)
        first = self.builder.insert_element(empty, number, I32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))

    def pointer(self, address: Any, kind: Any) -> Any:
        return self.builder.inttoptr(address, kind.as_pointer())

    def as_vectors(self, values: Any, first: int = 0) -> list[Any]:
        element = _vector_among(*self.types[first:]).element
        return [
            value
            if isinstance(kind, _VectorType)
            else self.splat(self.context.cast(self.builder, value, kind, element))
            for value, kind in zip(values, self.types[first:], strict=True)
        ]

    def address(self, array: Any, index: Any, sizes: list[Any]) -> Any:
        """Of a piece of the first argument. With bounds checks on, all of it must lie within the array."""
        builder, fields = self.builder, self.context.make_array(self.types[0])(self.context, self.builder, array)
        address, sizes = builder.ptrtoint(fields.data, I64), [I64(1)] * (self.types[0].ndim - len(sizes)) + sizes
        strides = [*cgutils.unpack_tuple(builder, fields.strides)[:-1], I64(self.types[0].dtype.bitwidth // 8)]
        shape, index = (cgutils.unpack_tuple(builder, each) for each in (fields.shape, index))
        for at, size, length, stride in zip(index, sizes, shape, strides, strict=True):
            for end in (at, builder.add(at, builder.sub(size, I64(1)))) if self.context.enable_boundscheck else ():
                cgutils.do_boundscheck(self.context, builder, end, length)
            address = builder.add(address, builder.mul(at, stride))
        return address


def primitive(returns: Any, function: Function | None = None) -> Callable[[Function], Function]:
    """`returns` is a type, or gives one from the arguments' types. Kernels leave out the first argument, the site."""

    def define(emit: Function) -> Function:
        class Template(AbstractTemplate):  # type: ignore[misc]
            key = function or emit

            def generic(self, arguments: Any, _: Any) -> Any:
                arguments = [types.unliteral(each) for each in arguments]
                result = returns if isinstance(returns, types.Type) else returns(*arguments)
                return None if result is None else result(*arguments)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(Site(context, builder, signature), *values)
            return context.get_dummy_value() if signature.return_type == types.void else result

        infer_global(function or emit, types.Function(Template))
        for kinds in (
            [(_VectorType, types.Any), (types.Number, _VectorType)] if function else [[types.VarArg(types.Any)]]
        ):
            lower_builtin(function or emit, *kinds)(lower)
        return emit

    return define


def _vector_among(*kinds: Any) -> Any:
    return next((each for each in kinds if isinstance(each, _VectorType)), None)


def _define_operator(function: Function, on_floats: str, on_ints: str) -> None:
    @primitive(_vector_among, function)
    def emit(site: Site, *values: Any) -> Any:
        return getattr(site.builder, on_floats if site.returns == FLOATS else on_ints)(*site.as_vectors(values))


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "")
_define_operator(operator.and_, "", "and_")
_define_operator(operator.or_, "", "or_")
_define_operator(operator.lshift, "", "shl")
_define_operator(operator.rshift, "", "ashr")


@primitive(lambda *kinds: FLAGS if FLOATS in kinds else None, operator.gt)
def _is_greater(site: Site, *values: Any) -> Any:
    return site.builder.fcmp_ordered(">", *site.as_vectors(values))


@primitive(FLOATS)
def where(site: Site, flags: Any, *values: Any) -> Any:
    return site.builder.select(flags, *site.as_vectors(values, 1))


@primitive(FLOATS)
def fma(site: Site, *values: Any) -> Any:
    """a * b + c, in one instruction where the CPU has it."""
    return site.call(f"llvm.fmuladd.v{LANES}f32", ir.VectorType(F32, LANES), *site.as_vectors(values))


@primitive(lambda kind: FLOATS if isinstance(kind, types.Float) else INTS)
def full(site: Site, number: Any) -> Any:
    return site.splat(site.context.cast(site.builder, number, site.types[0], site.returns.element))


@primitive(lambda kind: INTS if kind == FLOATS else FLOATS)
def same_bits(site: Site, vector: Any) -> Any:
    """Floats as integers, or integers as floats."""
    return site.builder.bitcast(vector, site.context.get_value_type(site.returns))


def _fold(site: Site, vector: Any, combine: Function) -> Any:
    while half := vector.type.count // 2:
        halves = (ir.VectorType(I32, half)([*range(first, first + half)]) for first in (0, half))
        vector = combine(*(site.builder.shuffle_vector(vector, vector, each) for each in halves))
    return site.builder.extract_element(vector, I32(0))


@primitive(lambda kind: kind.element)
def total(site: Site, vector: Any) -> Any:
    return _fold(site, vector, site.builder.fadd if site.types[0] == FLOATS else site.builder.add)


@primitive(types.float32)
def highest(site: Site, vector: Any) -> Any:
    return _fold(site, vector, lambda a, b: site.builder.select(site.builder.fcmp_ordered(">", a, b), a, b))


@primitive(types.int64)
def address(site: Site, array: Any, index: Any, sizes: Any) -> Any:
    """Of the piece of an array that starts at `index`, and has these `sizes` along its last axes."""
    return site.address(array, index, cgutils.unpack_tuple(site.builder, sizes))


def _move(site: Site, array: Any, index: Any, count: Any, whole: Function, masked: Function) -> None:
    builder, element = site.builder, site.context.get_value_type(site.types[0].dtype)
    kind, is_whole = ir.VectorType(element, LANES), builder.icmp_signed(">=", count, I64(LANES))
    pointer = site.pointer(site.address(array, index, [builder.select(is_whole, I64(LANES), count)]), kind)
    # Masked moves are slow on some CPUs, so they are kept for the end of a row.
    with builder.if_else(is_whole, likely=True) as (then, otherwise):
        with then:
            whole(pointer)
        with otherwise:
            lanes = ir.VectorType(I32, LANES)([*range(LANES)])
            mask = builder.icmp_signed("<", lanes, site.splat(builder.trunc(count, I32)))
            masked(f"v{LANES}{element.intrinsic_name}.p0", pointer, mask)


@primitive(lambda array, *_: FLOATS if array.dtype == types.float32 else INTS)
def load(site: Site, array: Any, index: Any, count: Any = None, rest: Any = None) -> Any:
    """From an array of 32-bit numbers. With a `count` below LANES, the other lanes are `rest`, or else 0."""
    builder, kind = site.builder, site.context.get_value_type(site.returns)
    result = cgutils.alloca_once(builder, kind)
    rest = kind(None) if rest is None else site.splat(builder.fptrunc(rest, F32))

    def masked(name: str, pointer: Any, mask: Any) -> None:
        builder.store(site.call(f"llvm.masked.load.{name}", kind, pointer, I32(1), mask, rest), result)

    _move(site, array, index, count or I64(LANES), lambda at: builder.store(builder.load(at, align=1), result), masked)
    return builder.load(result)


@primitive(types.void)
def store(site: Site, array: Any, index: Any, vector: Any, count: Any = None) -> None:
    """At most `count` lanes. Integers keep as many of their low bits as the array has."""
    if (bits := site.types[0].dtype.bitwidth) < 32:
        vector = site.builder.trunc(vector, ir.VectorType(ir.IntType(bits), LANES))

    def masked(name: str, pointer: Any, mask: Any) -> None:
        site.call(f"llvm.masked.store.{name}", ir.VoidType(), vector, pointer, I32(1), mask)

    _move(site, array, index, count or I64(LANES), lambda at: site.builder.store(vector, at, align=1), masked)


@primitive(types.void)
def prefetch(site: Site, address: Any) -> None:
    """Asks for a line of memory to be brought into the cache. The address need not be valid."""
    site.call("llvm.prefetch.p0", ir.VoidType(), site.pointer(address, I32), I32(0), I32(3), I32(1))


@primitive(types.int64)
def atomic_read(site: Site, address: Any) -> Any:
    return site.builder.load_atomic(site.pointer(address, I64), "acquire", 8)


@primitive(types.int64)
def atomic_add(site: Site, address: Any, number: Any) -> Any:
    """Returns what was there before."""
    return site.builder.atomic_rmw("add", site.pointer(address, I64), number, "acq_rel")
