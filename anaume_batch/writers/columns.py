"""The columns of CSV and workbooks that each task's answer becomes."""

import re
from itertools import zip_longest
from typing import Any

from anaume import limits
from anaume_batch.readers.confusions import on_one_line
from anaume_batch.readers.records import compact_json

Json = dict[str, Any]


class Columns:
    def scan(self, request: Json) -> None:
        """Is given every request first. They are not validated yet."""

    def names(self) -> list[str]:
        raise NotImplementedError

    def cells(self, request: Json, answer: Json) -> Json:
        """By column name. The columns that it leaves out are empty."""
        raise NotImplementedError


class FillColumns(Columns):
    _ranks = 1

    def scan(self, request: Json) -> None:
        if (top_k := int(request["top_k"])) <= limits.MAX_TOP_K:
            self._ranks = max(self._ranks, top_k)

    def names(self) -> list[str]:
        return [*_numbered(self._ranks, "label", "score"), "sequence", "truncated"]

    def cells(self, request: Json, answer: Json) -> Json:
        """A cell has a line for each blank. The line is empty where a blank has run out of whole words."""
        cells = {"truncated": answer["truncated"]}
        if fills := answer.get("fills"):
            for rank, fill in enumerate(fills, 1):
                cells |= {f"label_{rank}": "\n".join(fill["words"]), f"score_{rank}": _figure(fill["score"])}
            return cells | {"sequence": fills[0]["sequence"]}
        ranks = zip_longest(*(mask["candidates"] for mask in answer["masks"]))
        for rank, candidates in enumerate(ranks, 1):
            cells[f"label_{rank}"] = "\n".join(each["token_str"] if each else "" for each in candidates)
            cells[f"score_{rank}"] = "\n".join(_figure(each["score"]) if each else "" for each in candidates)
            if rank == 1:
                cells["sequence"] = "\n".join(each["sequence"] if each else "" for each in candidates)
        return cells


class ScoreColumns(Columns):
    def names(self) -> list[str]:
        worst = ["worst_token", "worst_start", "worst_log_probability", "worst_candidates"]
        return ["log_probability", "perplexity", "tokens", "unknown_tokens", *worst, "truncated"]

    def cells(self, request: Json, answer: Json) -> Json:
        tokens = answer["tokens"]
        cells = {
            "log_probability": _figure(answer["log_probability"]),
            "perplexity": _figure(answer["perplexity"]),
            "tokens": len(tokens),
            "unknown_tokens": sum(bool(token.get("unknown")) for token in tokens),
            "truncated": answer["truncated"],
        }
        if worst := min(tokens, key=lambda token: token["log_probability"], default=None):
            cells |= {
                "worst_token": request["text"][worst["start"] : worst["end"]],
                "worst_start": worst["start"],
                "worst_log_probability": _figure(worst["log_probability"]),
                "worst_candidates": "\n".join(each["token_str"] for each in worst.get("candidates", [])),
            }
        return cells


class RankColumns(Columns):
    _ranks = 1

    def scan(self, request: Json) -> None:
        if isinstance(texts := request["texts"], list) and len(texts) <= limits.MAX_RANKED_TEXTS:
            self._ranks = max(self._ranks, len(texts))

    def names(self) -> list[str]:
        return ["best_index", *_numbered(self._ranks, "text", "total", "unknown")]

    def cells(self, request: Json, answer: Json) -> Json:
        cells = {"best_index": answer["ranking"][0]["index"]}
        for rank, each in enumerate(answer["ranking"], 1):
            cells |= {f"text_{rank}": each["text"], f"total_{rank}": _figure(each["total"])}
            cells[f"unknown_{rank}"] = bool(each.get("unknown"))
        return cells


class CorrectColumns(Columns):
    def names(self) -> list[str]:
        return ["corrected", "corrections", "start", "original", "replacement", "gain"]

    def cells(self, request: Json, answer: Json) -> Json:
        """The last four cells have a line for each correction."""
        made = answer["corrections"]
        cells = {
            name: "\n".join(on_one_line(str(each[name])) for each in made)
            for name in ("start", "original", "replacement")
        }
        gains = "\n".join(_figure(each["gain"]) for each in made)
        return cells | {"corrected": answer["text"], "corrections": len(made), "gain": gains}


class SparseColumns(Columns):
    def names(self) -> list[str]:
        return ["indices", "values", "tokens", "truncated"]

    def cells(self, request: Json, answer: Json) -> Json:
        """JSON, with no semicolon that the CSV output's guard against formulas could take for the end of a cell."""
        lists = {name: compact_json(answer[name]).replace(";", r"\u003b") for name in ("indices", "values", "tokens")}
        return lists | {"truncated": answer["truncated"]}


COLUMNS: dict[str, type[Columns]] = {
    "fill": FillColumns,
    "score": ScoreColumns,
    "rank": RankColumns,
    "correct": CorrectColumns,
    "sparse": SparseColumns,
}


def is_figure(name: str) -> bool:
    """Whether a column's cells are numbers that were written as text."""
    return bool(re.fullmatch(r"(score|total)_\d+|(worst_)?log_probability|perplexity|start|gain", name))


def _numbered(ranks: int, *names: str) -> list[str]:
    return [f"{name}_{rank}" for rank in range(1, ranks + 1) for name in names]


def _figure(value: float | None) -> str:
    """An answer has null for minus infinity, which a spreadsheet cannot hold either."""
    return "" if value is None else f"{value:.6g}"
