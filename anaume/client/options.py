"""The keyword arguments of each call. They are the fields of its request, which the service checks."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

from anaume.api.sparse import LongText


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
    protect: Sequence[str] | None
    profile: Mapping[str, Any] | str | os.PathLike[str] | None
    threshold: float
    model: str | None


class SparseOptions(TypedDict, total=False):
    top_k: int | None
    query: bool
    prompt_name: str | None
    long_text: LongText
    model: str | None


class _Many(TypedDict, total=False):
    progress: bool


class ManyFills(FillOptions, _Many): ...


class ManyScores(ScoreOptions, _Many): ...


class ManyRanks(RankOptions, _Many): ...


class ManyCorrections(CorrectOptions, _Many): ...


class ManyVectors(SparseOptions, _Many): ...
