"""`anaume batch`: its flags, its signals and its exit codes."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from anaume import limits
from anaume.errors import AnaumeError, InvalidRequest
from anaume.extras import needs_extra
from anaume_batch.errors import RESUME_HINT, BackendStuck
from anaume_batch.options import Format, Options, TaskName
from anaume_batch.sagemaker import leave_exit_message
from anaume_cli import flags

if TYPE_CHECKING:
    from tracing.options import TraceOptions

EXIT_BAD_RECORDS = 4


class _Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def _stop(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second signal kills the process. Saved parts survive that too.
    raise _Stopped(number)


def batch(
    input_: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="A file, a folder or a SageMaker manifest, here or in s3://; or -."),
    ],
    output: Annotated[
        str, typer.Argument(metavar="OUTPUT", help="A .jsonl, .csv, .xlsx or .parquet file, here or in s3://; or -.")
    ],
    model: Annotated[str, typer.Option(help=flags.MODEL_HELP)] = "/opt/ml/model",
    task: Annotated[TaskName, typer.Option(help="What to do with each record.")] = "fill",
    top_k: Annotated[
        int | None,
        typer.Option(
            help="Candidates, for records that do not say.",
            min=1,
            max=limits.MAX_TOP_K,
            show_default="5 for fill, none for score",
        ),
    ] = None,
    whole_word: flags.WholeWord = False,
    method: flags.Method = None,
    context: flags.Context = None,
    prefix: flags.Prefix = None,
    approximate: flags.Approximate = False,
    weight: flags.Weight = None,
    per_token: flags.PerToken = False,
    confusion: flags.Confusion = None,
    confusions: flags.ConfusionsFile = None,
    protect: flags.Protect = None,
    profile: flags.ProfileFile = None,
    threshold: flags.Threshold = None,
    text_column: Annotated[
        str | None,
        typer.Option(
            help="The column or field that holds the text, or a column's position from 1.",
            show_default="text, or texts for rank",
        ),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(help="A workbook's sheet, by name or by position from 1.", show_default="the one with the texts"),
    ] = None,
    format_: Annotated[
        Format | None, typer.Option("--format", help="The input's format.", show_default="by name and content")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The input's encoding.", show_default="UTF-8, UTF-16 or CP932, by content")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace another job's output or saved parts.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, or 'auto'.")] = None,
    *,
    tracing: "TraceOptions",
) -> None:
    """Fill, score, rank or correct a whole file, with no server. The same command resumes a job that was stopped.

    Exits with 0 if every record was answered, 4 if some were bad, and 1 if the job failed.
    """
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, _stop)
        from anaume.settings import StoreSettings, load_settings
        from tracing.cache import servable

        with needs_extra("onnx", "'anaume batch'"):
            from anaume_batch.job import model_to_resume, run_job

        defaults = flags.given(
            top_k=5 if top_k is None and task == "fill" else top_k,
            whole_word=whole_word,
            method=method,
            context=context,
            prefix=prefix,
            approximate=approximate,
            weight=weight,
            per_token=per_token,
            **flags.correct_fields(confusion, confusions, protect, profile, threshold),
        )
        _check_defaults(task, defaults)
        if text_column is None:
            text_column = "texts" if task == "rank" else "text"
        options = Options(format_, encoding, text_column, task, defaults, sheet)
        settings = load_settings(StoreSettings)
        with servable(model, tracing, settings.device, None if force else model_to_resume(output)) as folder:
            summary = run_job(input_, output, folder, options, settings, force, ray)
    except _Stopped as stop:
        hint = "" if output == "-" else f" {RESUME_HINT}"
        _report(f"Stopped by {stop.signal.name}.{hint}")
        raise typer.Exit(128 + stop.signal) from None
    except BackendStuck as error:
        _report(f"Error: {error}")
        os._exit(error.exit_code)
    except AnaumeError as error:
        leave_exit_message(f"Error: {error}")
        raise
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
    _report(str(summary))
    raise typer.Exit(EXIT_BAD_RECORDS if summary.errors.bad else 0)


def _check_defaults(task: TaskName, defaults: dict[str, Any]) -> None:
    """Otherwise the job would run to its end with every record bad."""
    from anaume.api.requests import parse_request
    from anaume.api.tasks import REQUESTS

    for field in defaults:
        if task not in (tasks := [name for name, kind in REQUESTS.items() if field in kind.model_fields]):
            raise typer.BadParameter(f"--{field.replace('_', '-')} is for --task {' or '.join(tasks)}, not {task}.")
    sample = {"texts": ["a"]} if task == "rank" else {"text": "a"}
    try:
        parse_request(REQUESTS[task], {"task": task, **sample, **defaults})
    except InvalidRequest as error:
        raise typer.BadParameter(str(error)) from None


def _report(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    leave_exit_message(message)
