"""The few calls into the AWS Neuron SDKs that serving makes. Inf1's and Inf2's differ only in name."""

import os
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from anaume.errors import NoAccelerator

_MODULES = {"inf1": "torch_neuron", "inf2": "torch_neuronx"}
_CORES_PER_CHIP = {"inf1": 4, "inf2": 2}


def import_sdk(target: str) -> Any:
    """Importing it also registers the operators that a compiled graph needs in order to load."""
    package = _MODULES[target].replace("_", "-")
    mend = f"install {package} from AWS's Neuron package index; the package of that name on PyPI is a placeholder"
    try:
        sdk = import_module(_MODULES[target])
    except Exception as error:  # A missing native library shows as OSError or RuntimeError.
        raise NoAccelerator(f"{package} cannot be imported ({error}): {mend}.") from error
    if not hasattr(sdk, "trace"):
        raise NoAccelerator(f"The installed {package} is not the Neuron SDK: {mend}.")
    return sdk


def visible_cores(target: str, devices: Path = Path("/dev")) -> int:
    mend = "map /dev/neuron0 into the container, and check that no other process holds it"
    try:
        # What torch-neuronx's own placement code asks. No reference lists it, so do not depend on it.
        ask_runtime = torch.classes.neuron.Runtime().get_visible_nc_count
    except (AttributeError, RuntimeError):
        count = _documented_count(len(list(devices.glob("neuron[0-9]*"))) * _CORES_PER_CHIP[target])
    else:
        try:
            count = int(ask_runtime())
        except RuntimeError as error:
            raise NoAccelerator(f"No NeuronCore is free ({error}): {mend}.") from error
    if count < 1:
        raise NoAccelerator(f"No NeuronCore is visible: {mend}.")
    return count


def _documented_count(present: int) -> int:
    if named := os.getenv("NEURON_RT_VISIBLE_CORES"):
        ranges = [entry.split("-") for entry in named.split(",")]
        return min(present, sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges))
    return min(present, int(os.getenv("NEURON_RT_NUM_CORES") or 0) or present)


def load_on_each_core(sdk: Any, graph: Path, cores: int) -> list[Any]:
    replicas = []
    for core in range(cores):
        with _placement(sdk, core):
            replicas.append(torch.jit.load(str(graph)))
    return replicas


def _placement(sdk: Any, core: int) -> AbstractContextManager[object]:
    for namespace in (sdk, getattr(sdk, "experimental", None)):
        if context := getattr(namespace, "neuron_cores_context", None):
            placed: AbstractContextManager[object] = context(start_nc=core, nc_count=1)
            return placed
    return nullcontext()  # Each load then takes the least used core, which spreads them the same way.
