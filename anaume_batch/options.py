"""The flags that decide what a job's output is."""

from dataclasses import dataclass
from typing import Literal

Format = Literal["jsonl", "text", "csv", "tsv"]


@dataclass(frozen=True)
class Options:
    format: Format | None = None
    encoding: str | None = None
    text_column: str = "text"
    top_k: int = 5
