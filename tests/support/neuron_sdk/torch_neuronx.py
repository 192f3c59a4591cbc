"""A stand-in for torch-neuronx (Inf2)."""

import os

import stand_in

_PLATFORM = os.getenv("NEURON_PLATFORM_TARGET_OVERRIDE")  # It must be set before the import.
neuron_cores_context = stand_in.neuron_cores_context
_ARGUMENTS = {
    "--target": {"inf2", "trn1", "trn1n", "trn2"},
    "--model-type": {"generic", "transformer", "unet-inference"},
    "--auto-cast": {"none", "matmult", "all"},
    "--auto-cast-type": {"bf16", "fp16", "tf32", "fp8_e4m3"},
}


def trace(
    func,
    example_inputs,
    *_,
    input_output_aliases=None,
    compiler_workdir=None,
    compiler_args=None,
    partitioner_config=None,
    inline_weights_to_neff=True,
    cpu_backend=False,
):
    stand_in.check_arguments(compiler_args or [], _ARGUMENTS)
    if cpu_backend and "--target" not in (compiler_args or []):
        raise ValueError("cpu_backend=True needs --target in compiler_args")
    if cpu_backend and _PLATFORM != "inf2":
        raise RuntimeError("If you want to compile on CPU, please supply compiler argument target")
    return stand_in.compile_graph(func, example_inputs)
