"""The keyword arguments of each call. They are the fields of its request, which the service checks."""

from collections.abc import Sequence
from typing import Literal

from typing_extensions import TypedDict


class FillOptions(TypedDict, total=False):
    mask_index: int | None
    span: tuple[int, int] | None
    top_k: int
    targets: Sequence[str] | None
    joint: bool
    whole_word: bool
    model: str | None


class _ScoringOptions(TypedDict, total=False):
    method: Literal["original", "word-l2r"]
    context: int | None
    prefix: str | None
    approximate: bool
    model: str | None


class ScoreOptions(_ScoringOptions, total=False):
    top_k: int | None


class RankOptions(_ScoringOptions, total=False):
    priors: Sequence[float] | None
    weight: float
    per_token: bool


class CorrectOptions(TypedDict, total=False):
    confusions: Sequence[Sequence[str]] | None
    threshold: float
    model: str | None


class _Many(TypedDict, total=False):
    progress: bool


class ManyFills(FillOptions, _Many): ...


class ManyScores(ScoreOptions, _Many): ...


class ManyRanks(RankOptions, _Many): ...


class ManyCorrections(CorrectOptions, _Many): ...
