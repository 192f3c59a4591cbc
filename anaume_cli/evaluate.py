"""`anaume eval`: its flags and its exit code."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from anaume.extras import needs_extra
from anaume_batch.options import Options
from anaume_cli.job_flags import with_job_flags
from anaume_cli.trace_flags import with_trace_flags

if TYPE_CHECKING:
    from tracing.options import TraceOptions

EXIT_WORSE = 5


@with_trace_flags
@with_job_flags
def evaluate(
    data: Annotated[str, typer.Argument(help="Records as for 'anaume batch', each with its right answer; or -.")],
    model: Annotated[
        list[str],
        typer.Option(
            help="A bundle, a Hub name or a checkpoint. Repeat it to compare others with the first.", metavar="MODEL"
        ),
    ],
    answer_column: Annotated[str, typer.Option(help="The column or field that holds the right answer.")] = "answer",
    sample: Annotated[
        int | None, typer.Option(help="Use only this many records, the same each time.", min=1, show_default="all")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    fail_if_worse: Annotated[
        bool,
        typer.Option(
            "--fail-if-worse",
            help=f"Exit with {EXIT_WORSE} if a model is clearly worse than the first, or 1 if the data cannot tell.",
        ),
    ] = False,
    *,
    options: Options,
    tracing: "TraceOptions",
) -> None:
    """Measure models on your own data, side by side. The first --model is the baseline."""
    if fail_if_worse and len(model) < 2:
        raise typer.BadParameter("--fail-if-worse needs the baseline as the first --model, and then the new one.")
    if fail_if_worse and options.task == "sparse":
        raise typer.BadParameter("--fail-if-worse is not for --task sparse: a vector's size does not show its quality.")
    from anaume.settings import StoreSettings, load_settings

    with needs_extra("onnx", "'anaume eval'"):
        from anaume_cli.eval_report import print_report, verdict
        from anaume_eval import evaluation

    source = evaluation.Data(data, options, answer_column, sample)
    report = evaluation.evaluate(source, model, tracing, load_settings(StoreSettings))
    if as_json:
        print(json.dumps(report.as_json(), ensure_ascii=False))
    else:
        print_report(report)
    # A model that could not have failed the check must not pass it.
    if fail_if_worse and (failed := [each for each in report.models if report.worse_in(each) or each.not_judged]):
        print(*(f"Error: {verdict(report, each)}" for each in failed), sep="\n", file=sys.stderr)
        raise typer.Exit(EXIT_WORSE if any(map(report.worse_in, failed)) else 1)
