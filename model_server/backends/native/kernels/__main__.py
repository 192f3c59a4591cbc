"""Compiles all the kernels to one object file, which it writes to standard output."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from llvmlite import binding, ir
from numba import config, njit, types
from numba.np.arrayobj import populate_array

from model_server.backends.native.kernels import attention, linear, rounding, rows, walk
from model_server.backends.native.kernels.primitives import I64, OPTIONS, Function, Site, inlined, primitive
from model_server.backends.native.operands import KERNELS, Part


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        _, element, axes = get_args(annotation)
        return types.Array(getattr(types, element), axes, "A")
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    fields = get_type_hints(annotation, include_extras=True).values()
    return types.BaseTuple.from_types([_numba_type(each) for each in fields], annotation)


def _read(site: Site, kind: Any, cells: Iterator[Any]) -> Any:
    """The opposite of `operands.cells`."""
    context, builder = site.context, site.builder
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_read(site, each, cells) for each in kind])
    if not isinstance(kind, types.Array):
        return builder.bitcast(next(cells), ir.DoubleType()) if kind == types.float64 else next(cells)
    array, size = context.make_array(kind)(context, builder), I64(kind.dtype.bitwidth // 8)
    data, shape = builder.inttoptr(next(cells), array.data.type), [next(cells) for _ in range(kind.ndim)]
    strides = [*(next(cells) for _ in range(kind.ndim - 1)), size]
    return populate_array(array, data, shape, strides, size, None)._getvalue()


def _compile(name: str, kernel: Function) -> Any:
    """A module whose one public function takes the address of the kernel's arguments, and then a `Part`."""
    _, *annotations, _ = get_type_hints(kernel, include_extras=True).values()

    @primitive(types.Tuple([_numba_type(each) for each in annotations]))
    def arguments(site: Site, address: Any) -> Any:
        first = site.pointer(address, I64)
        return _read(site, site.returns, (site.builder.load(site.builder.gep(first, [I64(at)])) for at in count()))

    def entry(address: int, first: int, end: int, group: int, thread: int) -> None:
        kernel(Part(first, end, group, thread), *arguments(address))

    inlined(kernel)
    signature = (types.int64,) * 5
    function = njit(signature, **OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True)(entry)
    module = binding.parse_assembly(function.inspect_llvm(signature))
    module.get_function(function.overloads[signature].fndesc.mangled_name).name = f"anaume_{name}"
    return module


def main() -> None:
    found = {name: each for module in (attention, linear, rounding, rows, walk) for name, each in vars(module).items()}
    module, *others = (_compile(name, found[name]) for name in (*KERNELS, "walk"))
    for other in others:
        module.link_in(other)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and not each.name.startswith(("anaume_", "llvm.")):
            each.linkage = "internal"
    target = binding.Target.from_triple(module.triple)
    machine = target.create_target_machine(config.CPU_NAME, config.CPU_FEATURES, 3, "pic", "small")
    # The kernels are written in vectors already.
    tuning = binding.create_pipeline_tuning_options(3)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    print(f"<object>{machine.emit_object(module).hex()}</object>")  # Other code in this process may print too.


if __name__ == "__main__":
    main()
