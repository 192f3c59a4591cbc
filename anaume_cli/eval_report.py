"""Shows an evaluation to people."""

import sys
from collections.abc import Mapping
from string import ascii_uppercase

from rich.console import Console
from rich.table import Table
from rich.text import Text

from anaume_eval.examples import describe_bad
from anaume_eval.figures import Difference, Figure
from anaume_eval.report import Contrast, ModelReport, Report

_STYLES = {"better": "green", "worse": "red"}
_EXCERPT_CHARS = 100


def print_report(report: Report) -> None:
    console, others = _console(), report.models[1:]
    console.print(f"{report.task}, on {report.records:,} record{'s' * (report.records != 1)}")
    for index, model in enumerate(report.models):
        console.print(f"{_letter(index)}: {model.model}", soft_wrap=True)
    console.print("", _side_by_side(report), sep="\n")
    for index, model in enumerate(report.models):
        if model.thresholds:
            console.print(f"\n{_letter(index)} at higher thresholds:", _thresholds(model), sep="\n")
    for index, model in enumerate(others, 1):
        if model.contrasts:
            contrasts = (_contrast(each, _letter(index)) for each in model.contrasts)
            console.print(f"\nWhere {_letter(index)} differs most from A:", *contrasts, sep="\n", soft_wrap=True)
    refusals = [describe_bad(model.refused, f"refused by {model.model}") for model in report.models]
    for paragraph in filter(None, [describe_bad(report.bad), *refusals]):
        console.print(f"\n{paragraph}")
    for model in others:
        if model.not_judged or model.differences[report.main].verdict:
            console.print(f"\n{verdict(report, model)}", style="bold")


def print_columns(columns: Mapping[str, Mapping[str, Figure]]) -> None:
    """Each column, by its title, has figures of the same names."""
    table = _table("", *columns)
    for name, figure in next(iter(columns.values())).items():
        table.add_row(figure.title, *(_value(figures[name]) for figures in columns.values()))
    _console().print(table)


def verdict(report: Report, model: ModelReport) -> str:
    baseline = report.models[0]
    if not (worse := report.worse_in(model)) and model.not_judged:
        return f"{model.model} cannot be judged against the baseline, {baseline.model}. {model.not_judged}"
    name = worse[0] if worse else report.main
    before, after = baseline.figures[name], model.figures[name]
    found = model.differences[name].verdict
    words = "not clearly better or worse" if found == "unclear" else found
    return (
        f"{model.model} is {words} than the baseline, {baseline.model}. "
        f"{before.title}: {_value(after)}, against {_value(before)}."
    )


def _console() -> Console:
    # A log has no width, and folding its table at 80 columns would break the figures.
    return Console(width=None if sys.stdout.isatty() else 1000, highlight=False, markup=False, emoji=False)


def _letter(index: int) -> str:
    """Models' names are too long to head columns."""
    return ascii_uppercase[index % 26] * (1 + index // 26)


def _side_by_side(report: Report) -> Table:
    baseline, *others = report.models
    letters = map(_letter, range(1, len(report.models)))
    table = _table("", "A", *(title for each in letters for title in (each, f"{each} - A (95% interval)")))
    for name, figure in baseline.figures.items():
        if _is_telling(report, name):
            cells = [Text(figure.title, "bold" if name == report.main else ""), Text(_value(figure))]
            for model in others:
                absent = Text("not comparable" if name == report.main else "")
                found = model.differences.get(name)
                cells += [Text(_value(model.figures[name])), _difference(figure, found) if found else absent]
            table.add_row(*cells)
    return table


def _is_telling(report: Report, name: str) -> bool:
    """Most tasks read just the tokens that they estimate, and most models answer every record."""
    is_usually_one = name in ("answered", "tokens_per_estimate", "most_tokens_per_estimate")
    return not is_usually_one or any(model.figures[name].value not in (1, None) for model in report.models)


def _thresholds(model: ModelReport) -> Table:
    first = next(iter(model.thresholds.values()))
    table = _table("Threshold", *(figure.title for figure in first.values()))
    for threshold, figures in model.thresholds.items():
        table.add_row(f"{threshold:g}", *map(_value, figures.values()))
    return table


def _contrast(each: Contrast, letter: str) -> str:
    rows = {"text": " | ".join(each.texts), "answer": each.example.answer, "A": each.baseline, letter: each.output}
    lines = (f"  {label:6}  {_excerpt(text, _excerpt_start(each))}" for label, text in rows.items() if text)
    return "\n".join([each.example.place, *lines])


def _excerpt_start(contrast: Contrast) -> int:
    """Of two long outputs, the part to show is where they first differ."""
    pairs = enumerate(zip(contrast.baseline, contrast.output, strict=False))
    return max(0, next((index for index, (one, two) in pairs if one != two), 0) - _EXCERPT_CHARS // 2)


def _excerpt(text: str, start: int) -> str:
    start = max(0, min(start, len(text) - _EXCERPT_CHARS))
    end = start + _EXCERPT_CHARS
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def _table(first: str, *titles: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for title in titles:
        table.add_column(Text(title), justify="right", overflow="fold")
    return table


def _difference(figure: Figure, found: Difference) -> Text:
    difference, low, high = (_number(figure, each, "+") for each in (found.difference, found.low, found.high))
    style = _STYLES.get(found.verdict or "", "")
    return Text(f"{found.verdict} " * bool(style) + f"{difference} ({low} to {high})", style)


def _value(figure: Figure) -> str:
    return "–" if figure.value is None else _number(figure, figure.value) + "%" * (figure.unit == "share")


def _number(figure: Figure, value: float, sign: str = "") -> str:
    """With about three digits, if it is as large as the figure."""
    scale = 100 if figure.unit == "share" else 1
    size = abs(figure.value or 0) * scale
    if abs(value) >= 1e12:
        return f"{value:{sign}.2e}"
    decimals = 0 if figure.unit == "count" or size > 100 else 1 if size >= 10 else 3 if 0 < size < 0.1 else 2
    return f"{value * scale:{sign},.{decimals}f}"
