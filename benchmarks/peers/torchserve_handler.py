"""A TorchServe handler around the pipeline. It is copied into an archive, so it imports nothing of ours."""

import os
from typing import Any

import transformers

_fill: Any = transformers.pipeline("fill-mask", os.environ["BENCHMARK_MODEL"], device="cpu")


def handle(rows: list[dict[str, Any]] | None, context: object) -> list[dict[str, list[str]]]:
    return [{"labels": [candidate["token_str"] for candidate in _fill(row["body"]["text"])]} for row in rows or []]
