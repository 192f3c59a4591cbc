"""The few calls into the AWS Neuron SDKs that serving makes. Inf1's and Inf2's differ only in name."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from anaume.errors import NoAccelerator

_CORES_PER_CHIP = {"inf1": 4, "inf2": 2}
# Later drivers leave Inf1 out. Inf2's is the driver of the SDK release that the images pin.
_DRIVERS = {"inf1": ((2, 0), (2, 24), "2.24 or earlier"), "inf2": ((2, 29), (99, 0), "2.29 or later")}
_MAP_THE_DEVICE = "map /dev/neuron0 into the container, and check that no other process holds it"


def visible_cores(target: str, devices: Path = Path("/dev"), driver: Path = Path("/sys/module/neuron/version")) -> int:
    advice = _advice(target, driver)
    try:
        # torch-neuronx's own placement code calls this. It is undocumented, so there is a fallback.
        ask_runtime = torch.classes.neuron.Runtime().get_visible_nc_count
    except (AttributeError, RuntimeError):
        count = _documented_count(len(list(devices.glob("neuron[0-9]*"))) * _CORES_PER_CHIP[target])
    else:
        try:
            count = int(ask_runtime())
        except RuntimeError as error:
            raise NoAccelerator(f"No NeuronCore is free ({error}): {advice}.") from error
    if count < 1:
        raise NoAccelerator(f"No NeuronCore is visible: {advice}.")
    return count


def _advice(target: str, driver: Path) -> str:
    """The runtime's own error does not tell a wrong driver from a missing device."""
    oldest, newest, needed = _DRIVERS[target]
    try:
        version = driver.read_text().strip()
    except OSError:
        return f"the host seems to have no Neuron driver, and {target} needs {needed}. With one, {_MAP_THE_DEVICE}"
    if oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= newest:
        return _MAP_THE_DEVICE
    return f"the host has Neuron driver {version}, and {target} needs {needed}"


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
