"""anaume's Python clients and the types of their answers. Modules below this one are internal."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anaume.api.correct import CorrectAnswer, Correction
    from anaume.api.fill import Candidate, Fill, FillAnswer, Mask
    from anaume.api.rank import RankAnswer, Ranked
    from anaume.api.score import Alternative, ScoreAnswer, ScoredToken
    from anaume.api.service import Info, ModelInfo, Token
    from anaume.api.sparse import SparseAnswer
    from anaume.client.local import LocalModel, load
    from anaume.client.remote import AsyncClient, Client
    from anaume.errors import ServiceError

__all__ = [
    "Alternative",
    "AsyncClient",
    "Candidate",
    "Client",
    "CorrectAnswer",
    "Correction",
    "Fill",
    "FillAnswer",
    "Info",
    "LocalModel",
    "Mask",
    "ModelInfo",
    "RankAnswer",
    "Ranked",
    "ScoreAnswer",
    "ScoredToken",
    "ServiceError",
    "SparseAnswer",
    "Token",
    "__version__",
    "load",
]
__version__ = version("anaume")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that `anaume --help` need not."""
        if name not in __all__:
            raise AttributeError(f"module 'anaume' has no attribute {name!r}")
        types = (f"api.{each}" for each in ("fill", "score", "rank", "correct", "sparse", "service"))
        homes = (*types, "client.remote", "client.local")
        modules = (import_module(f"anaume.{home}") for home in homes)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return __all__
