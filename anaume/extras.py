"""Turns a failed import into its cause, which is usually a missing extra."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from typing import Any

from anaume.errors import AnaumeError, NoAccelerator

# Those of anaume's packages whose names a user's own file might have.
_PLAINLY_NAMED = {"model_server", "tracing", "web_server"}


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Names the causes of a missing module that no installation cures."""
    try:
        yield
    except ModuleNotFoundError as error:
        # The user's module either lacks what was asked of it, or failed while it was itself being imported.
        involved = [error.name, *(frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__))]
        for package in {str(name).partition(".")[0] for name in involved} & _PLAINLY_NAMED:
            installed = Path(__file__).parents[1] / package
            found = (spec := find_spec(package)) and spec.origin
            if found and not Path(found).resolve().is_relative_to(installed.resolve()):
                raise AnaumeError(
                    f"{found} hides the package '{package}', which anaume needs. Rename it, or work in another folder."
                ) from error
        if platform.system() == "Windows":
            raise AnaumeError(
                "On Windows, anaume can only call a service. To run a model or a server, use WSL or Docker."
            ) from error
        raise


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides."""
    try:
        with explaining_imports():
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
    if target == "inf2":  # Otherwise the SDK asks the host which chip to compile for, and a build host has none.
        os.environ.setdefault("NEURON_PLATFORM_TARGET_OVERRIDE", target)
    try:
        sdk = import_module(package.replace("-", "_"))
    except Exception as error:  # A missing native library shows as OSError or RuntimeError.
        raise NoAccelerator(f"{package} cannot be imported ({error}): {advice}.") from error
    if not hasattr(sdk, "trace"):
        raise NoAccelerator(f"The installed {package} is not the Neuron SDK: {advice}.")
    return sdk
