"""anaume's Python client and the types of its answers. Modules below this one are internal."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anaume.api import Candidate, Fill, FillAnswer, Info, Mask, ModelInfo, Token
    from anaume.client import AsyncClient, Client, ServiceError

__all__ = [
    "AsyncClient",
    "Candidate",
    "Client",
    "Fill",
    "FillAnswer",
    "Info",
    "Mask",
    "ModelInfo",
    "ServiceError",
    "Token",
    "__version__",
]
__version__ = version("anaume")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `anaume --help` need not."""
        if name not in __all__:
            raise AttributeError(f"module 'anaume' has no attribute {name!r}")
        return getattr(import_module("anaume.api"), name, None) or getattr(import_module("anaume.client"), name)
