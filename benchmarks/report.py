"""The comparison as Markdown tables and a chart."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.systems import ANAUME_ROLES, System
from benchmarks.table import markdown_table

Results = dict[System, dict[str, list[float]]]


def tables(results: Results, rate: float) -> str:
    def spread(values: list[float] | None, digits: int) -> str:
        if not values:
            return "–"
        low, middle, high = (f"{pick(values):,.{digits}f}" for pick in (min, median, max))
        return f"{middle} ({low}–{high})" if len(values) > 1 else middle

    def plain(values: list[float] | None, form: str) -> str:
        return format(median(values), form) if values else "–"

    def ratio(figures: dict[str, list[float]], name: str, role: str, best: Callable[[list[float]], float]) -> str:
        others = [median(theirs[name]) for system, theirs in results.items() if system.role == role and name in theirs]
        return f"{median(figures[name]) / best(others):.2f}×" if others else "–"

    speed = markdown_table(
        ["System", "1 client, median ms", "8 clients, answers/s", "32 clients, answers/s", "Passages/s", "Top 1"],
        (
            [
                system.name,
                spread(f["1"], 1),
                spread(f.get("8"), 1),
                spread(f["32"], 1),
                spread(f.get("passages"), 1),
                plain(f["top 1"], ".1%"),
            ]
            for system, f in results.items()
        ),
    )
    forms = {
        "steady median": ",.0f",
        "steady p99": ",.0f",
        "memory": ",.0f",
        "ready": ".1f",
        "top 5": ".1%",
    }
    costs = markdown_table(
        ["System", f"At {rate:g}/s, median ms", "p99 ms", "Peak MB", "Ready, s", "Top 5"],
        ([system.name, *(plain(f.get(name), form) for name, form in forms.items())] for system, f in results.items()),
    )
    headings = ["32 clients, to best peer", "To reference", "Latency, to best peer", "Passages, to best peer"]
    ratios = markdown_table(
        ["System", *headings, "% of fp32 limit", "Multiply, GFLOP/s", "Model server, peak MB"],
        (
            [
                system.name,
                ratio(f, "32", "peer", max),
                ratio(f, "32", "reference", max),
                ratio(f, "1", "peer", min),
                ratio(f, "passages", "peer", max),
                spread(f.get("limit"), 0),
                spread(f.get("multiply"), 0),
                plain(f["model server memory"], ",.0f"),
            ]
            for system, f in results.items()
            if system.role in ANAUME_ROLES
        ),
    )
    versions = [
        [system.name, other.name, *(f"{median(f[name]) / median(theirs[name]):.2f}×" for name in ("32", "1"))]
        for system, f in results.items()
        for other, theirs in results.items()
        if (system.role, other.role) == ANAUME_ROLES
    ]
    against = [markdown_table(["System", "Against", "32 clients", "Latency"], versions)] if versions else []
    return "\n\n".join([speed, costs, ratios, *against])


def draw(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    systems = sorted(results, key=lambda system: median(results[system]["32"]))
    rates = [results[system]["32"] for system in systems]
    middles = [median(values) for values in rates]
    figure = Figure((7.5, 0.8 + 0.35 * len(systems)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{system.name} (top 1: {median(results[system]['top 1']):.0%})" for system in systems],
        middles,
        xerr=[[abs(pick(values) - median(values)) for values in rates] for pick in (min, max)],
        color=["#2b6cb0" if system.role == "anaume" else "#a0aec0" for system in systems],
    )
    axes.bar_label(bars, [f"{middle:.1f}" for middle in middles], padding=4)
    axes.set_xlabel("Answers a second with 32 clients: median and range")
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
