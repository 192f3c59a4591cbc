"""The commands and their flags. Each imports what it needs when it runs, so that `--help` is instant."""

import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import anaume
from anaume.errors import AnaumeError, TraceError
from anaume.extras import explaining_imports, needs_extra
from anaume_cli import calls, flags, models
from anaume_cli.batch import batch
from anaume_cli.evaluate import evaluate
from anaume_cli.learn import learn
from anaume_cli.trace_flags import with_trace_flags

if TYPE_CHECKING:
    from tracing.options import TraceOptions

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's tables leave little room for the text, and put <bool> after each switch.
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nExample:\n  anaume serve google-bert/bert-base-cased",
)

_MODELS_HELP = "A bundle, or a store: a folder of NAME/VERSION/ bundles."
Bundle = Annotated[
    Path | None, typer.Argument(help="A folder written by 'anaume trace'.", show_default=flags.IMAGE_MODEL)
]
Host = Annotated[str | None, typer.Option(help="The address to listen on.", show_default="$HOST or 127.0.0.1")]
GatewayPort = Annotated[int | None, typer.Option(help="The gateway's port.", show_default="$PORT or 8080")]


def _command(example: str, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return app.command(name, epilog=f"\b\nExample:\n  anaume {example}")  # \b keeps the lines from being wrapped.


def _show_version(asked: bool) -> None:
    if asked:
        print(f"anaume {anaume.__version__}")
        raise typer.Exit


def _unwind_on_sigterm() -> None:
    """As on Ctrl-C, so that a half-written file is removed."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Fill in blanks, and score, rank and correct texts, with a BERT masked language model."""


@_command("trace google-bert/bert-base-cased --out bundles/cased")
@with_trace_flags
def trace(
    source: Annotated[
        str,
        typer.Argument(help="A Hub name, a folder, a file of weights, a .mar, or MLflow's models:/ URI."),
    ],
    out: Annotated[Path | None, typer.Option(help="The bundle's folder.", show_default="in $ANAUME_HOME")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the bundle, from the latest commit.")] = False,
    *,
    tracing: "TraceOptions",
) -> None:
    """Build a verified bundle from a checkpoint."""
    from anaume.settings import EngineSettings, load_settings
    from anaume_cli.report import print_traced
    from tracing.plan import make_plan
    from tracing.steps import Steps

    _unwind_on_sigterm()
    steps, tracing, device = Steps(), replace(tracing, replace=force), load_settings(EngineSettings).device
    if out is None:
        from anaume.bundle.manifest import read_manifest
        from tracing.cache import servable
        from tracing.sources.identity import is_checkpoint

        if not is_checkpoint(source):
            raise TraceError(f"{source} is neither a checkpoint nor a Hub name such as 'owner/model'.")
        with servable(source, tracing, device, runs_here=False) as folder:
            print_traced(read_manifest(folder, check_files=False), folder, steps.elapsed)
        return
    with needs_extra("trace", "'anaume trace'"):
        from tracing.trace import trace

    plan = make_plan(tracing, device)
    manifest = trace(source, out, tracing, steps.start, plan)
    if choice := plan.explain(manifest):
        print(choice, file=sys.stderr)
    print_traced(manifest, out, steps.elapsed)


@_command("pack bundles/cased --out model.tar.gz")
def pack(
    source: Annotated[Path, typer.Argument(metavar="BUNDLE_OR_STORE", help="A bundle, or a folder of NAME/VERSION/.")],
    out: Annotated[Path, typer.Option(help="The archive.")] = Path("model.tar.gz"),
    force: Annotated[bool, typer.Option("--force", help="Replace a file already at --out.")] = False,
) -> None:
    """Write the model.tar.gz that SageMaker unpacks into /opt/ml/model."""
    from anaume_cli.model_archive import write_archive
    from anaume_cli.report import print_rows

    _unwind_on_sigterm()
    packed = write_archive(source, out, force)
    rows = {"Models": ", ".join(packed.labels), "Archive": f"{out}, {out.stat().st_size / 1e6:,.1f} MB"}
    print_rows(rows | ({"Left out": ", ".join(packed.left_out)} if packed.left_out else {}))


@_command("verify bundles/cased")
def verify(
    bundle: Bundle = None,
    seconds: Annotated[float, typer.Option(help="How long the whole speed test runs.", min=0, max=3600)] = 10,
) -> None:
    """Check a bundle's answers, and each task's speed, on this machine. A Neuron bundle must get its NeuronCores."""
    from anaume.settings import EngineSettings, load_settings
    from anaume_cli.report import print_checked, print_speed

    with needs_extra("onnx", "'anaume verify'"):
        from model_server.model import Model
        from model_server.speed_test import measure_speed

    settings = load_settings(EngineSettings)
    model = Model.load(bundle or Path(flags.image_model("verify bundles/cased")), settings)
    if fallback := model.info().fallback:
        raise AnaumeError(f"The compiled graph cannot be verified here. {fallback}")
    print_checked(model.info(), model.self_check(thorough=True))
    print_speed(measure_speed(model, settings, seconds))


@_command("serve google-bert/bert-base-cased")
@with_trace_flags
def serve(
    model: Annotated[str | None, typer.Argument(help=flags.MODEL_HELP, show_default=flags.IMAGE_MODEL)] = None,
    host: Host = None,
    port: GatewayPort = None,
    model_port: Annotated[
        int | None, typer.Option(help="The model server's port.", min=1, max=65535, show_default="8000")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Trace again, from the Hub's latest commit.")] = False,
    *,
    tracing: "TraceOptions",
) -> None:
    """Run the gateway and the model server, and restart the model server if it dies."""
    from anaume.settings import EngineSettings, GatewaySettings, SageMakerPorts, load_settings
    from tracing.cache import servable

    with needs_extra("gateway", "'anaume serve'"):
        from anaume_cli.supervisor import check_ports, choose_model_port, supervise

    sagemaker = load_settings(SageMakerPorts)
    settings = load_settings(GatewaySettings, host=host, port=sagemaker.port if port is None else port)
    model = model or ("/opt/ml/models" if settings.multi_model else flags.image_model(f"serve {flags.EXAMPLE_MODEL}"))
    model_port = model_port or choose_model_port(settings, sagemaker.safe_range)
    check_ports(settings, model_port)  # Before the wait for a trace.
    _unwind_on_sigterm()
    with servable(model, replace(tracing, replace=force), load_settings(EngineSettings).device) as folder:
        supervise(folder, settings, model_port)


@_command("model-server bundles/cased --port 8000")
def model_server(
    folder: Annotated[Path, typer.Argument(metavar="MODELS", help=_MODELS_HELP)],
    host: Host = None,
    port: Annotated[int | None, typer.Option(help="The port.", show_default="$PORT or 8000")] = None,
) -> None:
    """Run the model server alone."""
    from anaume.settings import ModelServerSettings, load_settings

    with needs_extra("onnx", "'anaume model-server'"):
        from model_server.server import run

    run(folder, load_settings(ModelServerSettings, host=host, port=port))


@_command("gateway --port 8080")
def gateway(host: Host = None, port: GatewayPort = None) -> None:
    """Run the gateway alone, in front of the model server at $ENDPOINT_URL."""
    from anaume.settings import GatewaySettings, load_settings

    with needs_extra("gateway", "'anaume gateway'"):
        from web_server.server import run

    run(load_settings(GatewaySettings, host=host, port=port))


_command("fill 'Paris is the [MASK] of France.'")(calls.fill)
_command("score 'Paris is the capital of Spain.' --top-k 3")(calls.score)
_command("rank '犬が走る。' '太が走る。'")(calls.rank)
_command("correct 'コ一ヒーを飲む'")(calls.correct)
_command("sparse 'Where is the station?' --top-k 10")(calls.sparse)
_command("batch sentences.xlsx answers.xlsx --model google-bert/bert-base-cased")(with_trace_flags(batch))
_command("eval blanks.csv --task fill --model bundles/old --model bundles/new", "eval")(evaluate)
_command("learn pairs.csv --model FacebookAI/xlm-roberta-base --out scanner.json")(learn)
app.add_typer(models.app, name="models")


def main() -> None:
    try:
        with explaining_imports():
            app(prog_name="anaume")
    except AnaumeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
