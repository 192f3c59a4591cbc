"""Turns a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from anaume.errors import AnaumeError, NoAccelerator


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise AnaumeError(
            f"{purpose} needs the '{extra}' extra, and the module '{error.name}' is missing. "
            f"Add it to this installation with: pip install 'anaume[{extra}]'"
        ) from error


def import_neuron_sdk(target: str) -> Any:
    """Importing it also registers the operators that a compiled graph needs in order to load."""
    package = {"inf1": "torch-neuron", "inf2": "torch-neuronx"}[target]
    advice = f"install {package} from AWS's Neuron package index; the package of that name on PyPI is a placeholder"
    try:
        sdk = import_module(package.replace("-", "_"))
    except Exception as error:  # A missing native library shows as OSError or RuntimeError.
        raise NoAccelerator(f"{package} cannot be imported ({error}): {advice}.") from error
    if not hasattr(sdk, "trace"):
        raise NoAccelerator(f"The installed {package} is not the Neuron SDK: {advice}.")
    return sdk
