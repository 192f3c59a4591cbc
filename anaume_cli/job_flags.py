"""The flags that turn a file's records into requests, which `batch`, `eval` and `learn` share."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from anaume.errors import InvalidRequest
from anaume.extras import needs_extra
from anaume_batch.options import Format, Options, TaskName
from anaume_cli import flags

TextColumn = Annotated[
    str | None,
    typer.Option(
        help="The column or field that holds the text, or a column's position from 1.",
        show_default="text, or texts for rank",
    ),
]
Sheet = Annotated[
    str | None,
    typer.Option(help="A workbook's sheet, by name or by position from 1.", show_default="the one with the texts"),
]
InputFormat = Annotated[
    Format | None,
    typer.Option(
        "--format",
        help="The input's format. A page is a whole file as one record.",
        show_default="by name and content",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(help="The input's encoding.", show_default="UTF-8, UTF-16 or CP932, by content")
]


def input_options(
    text_column: TextColumn = None, sheet: Sheet = None, format_: InputFormat = None, encoding: Encoding = None
) -> Options:
    """For a command that only reads texts to correct."""
    if encoding:
        with needs_extra("onnx", "Reading a file"):
            from anaume_batch.readers.lines import checked_encoding
        encoding = checked_encoding(encoding)
    return Options(format_, encoding, "text" if text_column is None else text_column, "correct", sheet=sheet)


def _options(
    task: Annotated[TaskName, typer.Option(help="What to do with each record.")] = "fill",
    top_k: Annotated[
        int | None,
        typer.Option(
            help="Candidates, or a sparse vector's entries, for records that do not say.",
            min=1,
            show_default="5 for fill, none for score, all for sparse",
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
    query: flags.Query = False,
    text_column: TextColumn = None,
    sheet: Sheet = None,
    format_: InputFormat = None,
    encoding: Encoding = None,
) -> Options:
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
        query=query,
    )
    _check_defaults(task, defaults)
    if format_ == "page" and task == "rank":
        raise typer.BadParameter("--format page gives a record one text, and --task rank needs several.")
    if text_column is None and task == "rank":
        text_column = "texts"
    return replace(input_options(text_column, sheet, format_, encoding), task=task, defaults=defaults)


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


with_job_flags = flags.in_place_of("options", _options)
