"""The flags that shape a bundle, which `trace`, `serve` and `batch` share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from tracing.options import TraceOptions


def _flag(meaning: str, default: str | bool = False, metavar: str | None = None) -> Any:
    return typer.Option(help=meaning, show_default=default, metavar=metavar)


def _options(
    revision: Annotated[str | None, _flag("The Hub branch, tag or commit.", "main")] = None,
    tokenizer: Annotated[
        str | None, _flag("A Hub name or a folder to take the tokenizer from.", "the model's own", "SOURCE")
    ] = None,
    target: Annotated[
        Literal["onnx", "native", "torchscript", "inf1", "inf2"] | None,
        _flag("The runtime to build for.", "the one for the precision"),
    ] = None,
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int16", "int8"],
        _flag("auto is int16 where that is faster and the answers hold, and else fp32. fp16 is for a GPU.", True),
    ] = "auto",
    calibration: Annotated[
        Path | None, _flag("For int8: sentences like your requests, one a line.", "built in")
    ] = None,
    shapes: Annotated[str | None, _flag("For inf1 and inf2: the ROWSxLENGTH to compile.", "1x128,4x128,1x512")] = None,
    max_tokens: Annotated[
        int | None, _flag("The most tokens to read at once.", "the model's limit, or 2048 for ModernBERT")
    ] = None,
    mecab_dictionary: Annotated[
        Literal["ipadic", "unidic-lite"] | None,
        _flag("The dictionary that a MeCab model was trained with, if it does not say."),
    ] = None,
    name: Annotated[str | None, _flag("The model's name.", "the source's")] = None,
    version: Annotated[str | None, _flag("The model's version.", "the source's, or 1")] = None,
) -> "TraceOptions":
    from tracing.options import TraceOptions

    return TraceOptions(
        revision, target, precision, mecab_dictionary, name, version, False, shapes, calibration, tokenizer, max_tokens
    )


def with_trace_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's flags from its signature. This puts those above in the place of `tracing`."""
    flags = inspect.signature(_options).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(tracing=_options(**{name: given.pop(name) for name in flags}), **given)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "tracing"]
    parameters = [*own, *flags.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
