"""What the commands that work on bundles print for people."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from anaume.api.service import ModelInfo, StoredModel
from anaume.bundle.manifest import Manifest, Verification
from anaume.bundle.store import version_order

if TYPE_CHECKING:
    from model_server.speed_test import Speed


def print_rows(rows: dict[str, str]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", min_width=11, no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows.items():
        table.add_row(name, Text(value))
    Console().print(table)


def print_traced(manifest: Manifest, out: Path, seconds: float) -> None:
    mecab, figures = manifest.tokenizer.mecab, manifest.verification
    megabytes = sum(path.stat().st_size for path in out.iterdir()) / 1e6
    rows = {
        "Model": f"{manifest.label} ({manifest.architecture}, up to {manifest.max_tokens} tokens)",
        "Target": f"{manifest.target}, {manifest.precision}",
    }
    if mecab:
        rows["Tokenizer"] = f"MeCab with {mecab.dictionary}, then {mecab.subwords}"
    if figures:
        rows |= _agreement(figures)
    if manifest.sparse:
        rows["Vectors"] = f"sparse values within {manifest.sparse.max_error:.1e}"
    if manifest.shapes:
        rows["Shapes"] = ", ".join(f"{count}x{length}" for count, length in manifest.shapes)
        rows["Note"] = "The figures are from before compiling. Run 'anaume verify' on the device."
    if manifest.notice:
        rows["Notice"] = manifest.notice
    rows["Bundle"] = f"{megabytes:,.1f} MB, in {seconds:.0f} s"
    print_rows(rows)
    print(f"\nServe it with: anaume serve {shlex.quote(str(out))}")


def print_checked(info: ModelInfo, figures: Verification) -> None:
    running = {"Model": f"{info.name}:{info.version}", "Backend": f"{info.backend} on {info.device}, {info.precision}"}
    print_rows(running | _agreement(figures))


def print_speed(speeds: "dict[str, Speed | str]") -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("Task", style="bold")
    for title in ("Request", "Tokens read", "Alone", "Under load", "A million"):
        table.add_column(title, justify="right")
    for task, speed in speeds.items():
        if not isinstance(speed, str):
            size = f"{speed.sample.texts} x {speed.sample.tokens_in_text} tokens"
            rate, hours = speed.answers_per_second, 1e6 / speed.answers_per_second / 3600
            figures = f"{speed.tokens_read:,}", f"{speed.alone_ms:,.1f} ms", f"{rate:,.1f} answers/s"
            table.add_row(task, size, *figures, f"{hours:,.2f} h")
    print()
    Console().print(table)
    print_rows({task: f"Not measured. {reason}" for task, reason in speeds.items() if isinstance(reason, str)})


def print_versions(versions: list[StoredModel]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("Model", "Default", "Loaded", "Folder"):
        table.add_column(title, overflow="fold")
    for each in sorted(versions, key=lambda each: (each.name, version_order(each.version))):
        marks = ["yes" if is_so else "no" for is_so in (each.default, each.loaded)]
        table.add_row(Text(f"{each.name}:{each.version}"), *marks, Text(each.path), style="bold" * each.default)
    Console().print(table if versions else "The store has no models.")


def _agreement(figures: Verification) -> dict[str, str]:
    return {
        "Verified": f"{figures.masks} masks against transformers",
        "Agreement": f"top 1 {figures.top1_agreement:.1%}, top 5 {figures.top5_overlap:.1%}",
        "Score error": f"{figures.max_score_error:.1e} at most ({figures.max_log_error:.1e} in the logarithm)",
    }
