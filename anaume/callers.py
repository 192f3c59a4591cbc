"""Who a request comes from. The gateway learns it from the API key, and tells the model server."""

from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Caller:
    name: str
    weight: float = 1
    """Its share of a busy model, relative to the other busy callers."""
    models: tuple[str, ...] | None = None
    """Each is `NAME` or `NAME:VERSION`. None allows every model."""
    key_id: str = field(default="", compare=False)
    """Stands for the API key that it sent. All the keys without a name belong to one caller."""

    def may_use(self, name: str, version: str) -> bool:
        return self.models is None or name in self.models or f"{name}:{version}" in self.models


# Everyone without a named key counts as this one caller. No name in a keys file can have parentheses.
UNNAMED = Caller("(unnamed)")

current_caller: ContextVar[Caller] = ContextVar("current_caller", default=UNNAMED)
