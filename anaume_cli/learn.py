"""`anaume learn`: its flags and its report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from anaume.errors import AnaumeError
from anaume.extras import needs_extra
from anaume_batch.options import Options
from anaume_cli import flags
from anaume_cli.job_flags import input_options
from anaume_cli.trace_flags import with_trace_flags

if TYPE_CHECKING:
    from tracing.options import TraceOptions

_SHOWN_EDITS = 8


@with_trace_flags
@flags.in_place_of("options", input_options)
def learn(
    data: Annotated[str, typer.Argument(help="Texts as the scanner read them, each with the true text; or -.")],
    model: Annotated[str, typer.Option(help="The model that will correct: a bundle, a Hub name or a checkpoint.")],
    out: Annotated[Path, typer.Option(help="The profile.")] = Path("scanner.json"),
    answer_column: Annotated[str, typer.Option(help="The column or field that holds the true text.")] = "answer",
    force: Annotated[bool, typer.Option("--force", help="Replace a file already at --out.")] = False,
    *,
    options: Options,
    tracing: "TraceOptions",
) -> None:
    """Learn one scanner's mistakes, and write a profile for 'correct'."""
    from anaume.api.profile import parse_rules
    from anaume.files import publishing
    from anaume.settings import StoreSettings, load_settings
    from tracing.cache import servable

    with needs_extra("onnx", "'anaume learn'"):
        from anaume_batch.progress import Progress
        from anaume_cli.eval_report import print_columns
        from anaume_eval.evaluation import check_bundle
        from anaume_eval.examples import describe_bad, read_examples
        from anaume_learn import learning

    _check_destination(out, data, force)  # Before minutes of work.
    settings, progress = load_settings(StoreSettings), Progress()
    examples, bad = read_examples(data, options, progress, answer_column)
    if bad:
        progress.say(describe_bad(bad))
    with servable(model, tracing, settings.device) as folder, progress.shown():
        check_bundle(folder)
        learned = learning.learn(examples, folder, options, settings, progress)
    try:
        with publishing(out) as draft:
            draft.write_text(learned.profile.model_dump_json(indent=1) + "\n", "utf-8")
    except OSError as error:
        raise AnaumeError(f"Cannot write {out}: {error.strerror}.") from None
    rules = parse_rules(learned.profile.rules)
    usual = (each for each in rules if each.helped > each.seen / 2)
    commonest = list(dict.fromkeys(f"{each.read or '∅'}→{each.true or '∅'}" for each in usual))
    print(f"Wrote {out}, with {len(rules):,} rules from {learned.sentences:,} sentences.")
    print(f"The commonest edits: {'  '.join(commonest[:_SHOWN_EDITS])}\n" * bool(commonest))
    print(f"On {learned.held_out:,} sentences that were held out:")
    print_columns({"No profile": learned.without, "This profile": learned.with_profile})
    if (learned.with_profile["error_rate"].value or 0) >= (learned.without["error_rate"].value or 0):
        print("\nThe profile did not help on those. Learn from more pairs, or correct without it.")


def _check_destination(out: Path, data: str, force: bool) -> None:
    if out.is_dir() or not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise AnaumeError(f"Cannot write {out}: --out must name a file, in a folder that can be written.")
    if out.exists() and Path(data).exists() and out.samefile(data):
        raise AnaumeError(f"--out is the data itself, {data}. Name another file.")
    if os.path.lexists(out) and not force:
        raise AnaumeError(f"{out} exists. Add --force to replace it.")
