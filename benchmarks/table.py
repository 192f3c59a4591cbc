"""Markdown tables, to paste into the docs."""

from collections.abc import Iterable


def markdown_table(headings: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, rule, *rows])
