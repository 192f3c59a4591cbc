"""The flags that decide what a job's output is."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal

Format = Literal["jsonl", "text", "page", "csv", "tsv"]
TaskName = Literal["fill", "score", "rank", "correct", "sparse"]


@dataclass(frozen=True)
class Options:
    format: Format | None
    encoding: str | None
    text_column: str
    task: TaskName = "fill"
    defaults: dict[str, Any] = field(default_factory=dict)
    """Request fields, for the records that do not have them."""
    sheet: str | None = None
    has_store: bool = False
    """Whether --model is a store. A table's `model` column then selects a model, as that field always does in JSON."""

    @property
    def text_field(self) -> str:
        """The request field that the text column goes into."""
        return "texts" if self.task == "rank" else "text"

    @property
    def whole_word(self) -> bool:
        return "whole_word" in self.defaults

    def stored(self) -> dict[str, Any]:
        """As job.json has them. A plain fill has just the four keys that it always had, so that saved jobs resume."""
        stored = {"format": self.format, "encoding": self.encoding, "text_column": self.text_column} | self.defaults
        if self.sheet is not None:
            stored["sheet"] = self.sheet
        for name in stored.keys() & {"confusions", "profile"}:
            stored[name] = hashlib.sha256(json.dumps(stored[name], sort_keys=True).encode()).hexdigest()
        return stored if self.task == "fill" else stored | {"task": self.task}
