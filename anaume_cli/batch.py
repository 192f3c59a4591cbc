"""`anaume batch`: its flags, its signals and its exit codes."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from anaume.errors import AnaumeError
from anaume.extras import needs_extra
from anaume_batch.errors import RESUME_HINT, BackendStuck
from anaume_batch.options import Options
from anaume_batch.sagemaker import leave_exit_message
from anaume_cli import flags
from anaume_cli.job_flags import with_job_flags

if TYPE_CHECKING:
    from tracing.options import TraceOptions

EXIT_BAD_RECORDS = 4


class _Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def _stop(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second signal kills the process. Saved parts survive that too.
    raise _Stopped(number)


@contextmanager
def _leaving_errors() -> Iterator[None]:
    try:
        yield
    except AnaumeError as error:
        leave_exit_message(f"Error: {error}")
        raise


@_leaving_errors()
@with_job_flags
def batch(
    input_: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="A file, a folder or a SageMaker manifest, here or in s3://; or -."),
    ],
    output: Annotated[
        str,
        typer.Argument(
            metavar="OUTPUT",
            help="A .jsonl, .csv, .xlsx or .parquet file, a folder or .txt file for pages, here or in s3://; or -.",
        ),
    ],
    model: Annotated[str | None, typer.Option(help=flags.MODEL_HELP, show_default=flags.IMAGE_MODEL)] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace another job's output or saved parts.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, or 'auto'.")] = None,
    *,
    options: Options,
    tracing: "TraceOptions",
) -> None:
    """Run a task on a whole file or folder, with no server. The same command resumes a job that was stopped.

    Exits with 0 if every record was answered, 4 if some were bad, and 1 if the job failed.
    """
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, _stop)
        from anaume.settings import StoreSettings, load_settings
        from tracing.cache import servable

        with needs_extra("onnx", "'anaume batch'"):
            from anaume_batch.job import model_to_resume, run_job

        settings = load_settings(StoreSettings)
        model = model or flags.image_model(f"batch INPUT OUTPUT --model {flags.EXAMPLE_MODEL}")
        begun = None if force else model_to_resume(output)
        with servable(model, tracing, settings.device, begun, runs_here=not ray) as folder:
            summary = run_job(input_, output, folder, options, settings, force, ray)
    except _Stopped as stop:
        hint = "" if output == "-" else f" {RESUME_HINT}"
        _report(f"Stopped by {stop.signal.name}.{hint}")
        raise typer.Exit(128 + stop.signal) from None
    except BackendStuck as error:
        _report(f"Error: {error}")
        os._exit(error.exit_code)
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
    _report(str(summary))
    raise typer.Exit(EXIT_BAD_RECORDS if summary.errors.bad else 0)


def _report(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    leave_exit_message(message)
