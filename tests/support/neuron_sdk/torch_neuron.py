"""A stand-in for torch-neuron (Inf1). It has no placement API, as the last wheel may not."""

import stand_in

_KEYWORDS = {"compiler_timeout", "compiler_workdir", "subgraph_builder_function", "minimum_segment_size"}
_KEYWORDS |= {"single_fusion_ratio_threshold", "dynamic_batch_size", "optimizations", "separate_weights", "strict"}
_ARGUMENTS = {"--fast-math": {"all", "none", "fp32-cast-all", "fp32-cast-all-fp16", "fp32-cast-matmult"}}


def trace(model, example_inputs, *, compiler_args=(), fallback=True, **kwargs):
    if unknown := set(kwargs) - _KEYWORDS:
        raise TypeError(f"trace() got unexpected keyword arguments {unknown}")
    stand_in.check_arguments(compiler_args, _ARGUMENTS)

    def check(traced):
        if not fallback and (unsupported := stand_in.operators(traced) - stand_in.INF1_OPERATORS):
            raise AttributeError(f"Unsupported operators: {unsupported}")

    return stand_in.compile_graph(model, example_inputs, check)
