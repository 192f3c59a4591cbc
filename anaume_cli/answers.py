"""Shows each task's answer to people."""

from rich.bar import Bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from anaume.api.correct import CorrectAnswer, Correction
from anaume.api.fill import FillAnswer
from anaume.api.rank import RankAnswer
from anaume.api.score import ScoreAnswer
from anaume.api.sparse import SparseAnswer
from anaume_batch.readers.confusions import on_one_line

# The negative log-probability that fills a token's bar. It is about one chance in three million.
_FULL_SURPRISE = 15
_UNKNOWN = " (unknown)"


def print_fill(answer: FillAnswer) -> None:
    console = Console()
    for number, mask in enumerate(answer.masks, 1):
        if not mask.candidates:
            console.print(Text(f"No whole word was found for blank {number}."))
            continue
        rows = [(c.token_str, c.score if c.share is None else c.share, c.sequence) for c in mask.candidates]
        title = f"Blank {number}" if len(answer.masks) > 1 else "Candidate"
        console.print(_bars(title, "Score" if mask.candidates[0].share is None else "Share", rows))
    if answer.fills:
        console.print(_bars("Together", "Score", [(" ".join(f.words), f.score, f.sequence) for f in answer.fills]))
    console.print(
        Text(f"{answer.model}, reading a window around each blank" if answer.truncated else answer.model, "dim")
    )


def print_score(text: str, answer: ScoreAnswer) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("Token", style="bold", overflow="fold")
    table.add_column("Log-probability", justify="right", no_wrap=True)
    table.add_column("Surprise", width=20)
    if any(token.candidates for token in answer.tokens):
        table.add_column("Candidates", overflow="fold")
    for token in answer.tokens:
        written = text[token.start : token.end].strip() or token.token
        candidates = ", ".join(f"{each.token_str} {each.score:.1%}" for each in token.candidates or [])
        table.add_row(
            Text.assemble(written, (_UNKNOWN if token.unknown else "", "dim")),
            f"{token.log_probability:.3f}",
            Bar(_FULL_SURPRISE, 0, -token.log_probability, color="red"),
            *([Text(candidates)] if candidates else []),
        )
    console = Console()
    console.print(table)
    console.print(Text(f"Log-probability {answer.log_probability:.3f}, perplexity {answer.perplexity:,.1f}", "bold"))
    console.print(
        Text(f"{answer.model}, reading a window around each token" if answer.truncated else answer.model, "dim")
    )


def print_ranking(answer: RankAnswer) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("Index", "Total", "Log-probability"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Text", overflow="fold")
    for place, each in enumerate(answer.ranking):
        text = Text.assemble(each.text, (_UNKNOWN if each.unknown else "", "dim"))
        figures = str(each.index), f"{each.total:.3f}", f"{each.log_probability:.3f}"
        table.add_row(*figures, text, style=None if place else "bold")
    Console().print(table, Text(answer.model, "dim"))


def print_corrections(text: str, answer: CorrectAnswer) -> None:
    console = Console()
    if not answer.corrections:
        console.print(Text("Nothing to correct."), Text(answer.model, "dim"), sep="\n")
        return
    table = Table(box=None, pad_edge=False)
    table.add_column("At", justify="right", no_wrap=True)
    table.add_column("Was", style="red", overflow="fold")
    table.add_column("Now", style="green", overflow="fold")
    table.add_column("Gain", justify="right", no_wrap=True)
    for each in answer.corrections:
        was, now = on_one_line(each.original), on_one_line(each.replacement)
        table.add_row(str(each.start), Text(was), Text(now), f"{each.gain:.1f}")
    for start, end, corrections in _changed_lines(text, answer.corrections):
        for sign, colour, side in (("- ", "red", "original"), ("+ ", "green", "replacement")):
            lines, done = Text(), start
            for each in corrections:
                lines.append(text[done : each.start]).append(getattr(each, side), f"bold reverse {colour}")
                done = each.end
            for line in lines.append(text[done:end]).split():
                console.print(Text.assemble((sign, colour), line), soft_wrap=True)
    console.line()
    console.print(table, Text(answer.model, "dim"))


def print_vector(answer: SparseAnswer) -> None:
    entries = sorted(zip(answer.values, answer.tokens, answer.indices, strict=True), reverse=True)
    rows = [(token, value, f"index {index}") for value, token, index in entries]
    table = _bars("Token", "Value", rows, ".3f", max(answer.values)) if rows else Text("The vector is empty.")
    Console().print(table, Text(answer.model, "dim"), sep="\n")


def _changed_lines(text: str, corrections: list[Correction]) -> list[tuple[int, int, list[Correction]]]:
    """The start, the end and the corrections of each line that has any. A correction may join several lines."""
    changed: list[tuple[int, int, list[Correction]]] = []
    for each in corrections:
        start, end = text.rfind("\n", 0, each.start) + 1, text.find("\n", each.end)
        start, _, earlier = changed.pop() if changed and start <= changed[-1][1] else (start, end, [])
        changed.append((start, len(text) if end < 0 else end, [*earlier, each]))
    return changed


def _bars(title: str, measure: str, rows: list[tuple[str, float, str]], form: str = ".1%", most: float = 1) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(title, style="bold", overflow="fold")
    table.add_column(measure, justify="right", no_wrap=True)
    table.add_column(width=20)
    table.add_column(overflow="fold")
    for word, value, sequence in rows:
        table.add_row(Text(word), f"{value:{form}}", Bar(most, 0, value, color="blue"), Text(sequence))
    return table
