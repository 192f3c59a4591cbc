"""The Judge contract. A judge compares one task's answers with the right ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from anaume_eval.examples import Example
from anaume_eval.figures import Figure


class Tally(Protocol):
    """The little that is kept of one answer."""

    @property
    def output(self) -> str:
        """What to show of it, if the models differ much on this record."""


T = TypeVar("T", bound=Tally)


@dataclass(frozen=True)
class Findings:
    figures: dict[str, Figure]
    """By their names in JSON. Every model's findings have the same names."""
    thresholds: dict[float, dict[str, Figure]] = field(default_factory=dict)
    """The figures that other values of `threshold` would give."""


class Judge(ABC, Generic[T]):
    needs_answer: ClassVar[bool] = True
    main: ClassVar[str]
    """The `Ratio` that decides whether a model is worse. If several did, one would often be worse by chance."""

    def changes(self, example: Example) -> dict[str, Any]:
        """The fields to replace in the example's request."""
        return {}

    @abstractmethod
    def tally(self, example: Example, answer: Any) -> T:
        """Raises InvalidRequest if the example's right answer does not fit its request."""

    @abstractmethod
    def findings(self, tallies: Sequence[T]) -> Findings: ...

    def why_not_comparable(self, baseline: Sequence[T], other: Sequence[T]) -> str | None:
        """If the two models' main figures do not measure the same thing."""
        return None
