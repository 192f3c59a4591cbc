"""The commands that call a running service."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import anaume
from anaume.errors import AnaumeError
from anaume_cli import flags

if TYPE_CHECKING:
    from pydantic import BaseModel

LOCAL_URL = "http://127.0.0.1:8080"
_TIMEOUT = 60

Text = Annotated[str, typer.Argument(help="The text, or - to read it from standard input.")]
Url = Annotated[str, typer.Option(help="The service.", envvar="ANAUME_URL")]
ApiKey = Annotated[str | None, typer.Option(help="Its key.", envvar="ANAUME_API_KEY")]
Timeout = Annotated[int, typer.Option(help="How many seconds to wait for the answer.", min=1, max=86_400)]
Model = Annotated[str | None, typer.Option(help="NAME or NAME:VERSION.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]


def fill(
    text: Annotated[str, typer.Argument(help="A text with one or more masks.")],
    mask_index: Annotated[int | None, typer.Option(help="Hide this token instead; the first is 1.")] = None,
    span: Annotated[tuple[int, int] | None, typer.Option(help="Hide these characters instead: START END.")] = None,
    top_k: Annotated[int | None, typer.Option(help="How many candidates.", show_default="5, or every target")] = None,
    target: Annotated[list[str] | None, typer.Option(help="Rank only this candidate. Repeat it for each.")] = None,
    joint: Annotated[bool, typer.Option("--joint", help="Also fill all the blanks together.")] = False,
    whole_word: flags.WholeWord = False,
    model: Model = None,
    url: Url = LOCAL_URL,
    api_key: ApiKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: AsJson = False,
) -> None:
    """Ask a running service to fill in the blanks."""
    from anaume_cli.answers import print_fill

    if top_k is None and target:
        top_k = len(target)
    options = flags.given(
        mask_index=mask_index,
        span=span,
        top_k=top_k,
        targets=target or None,
        joint=joint,
        whole_word=whole_word,
        model=model,
    )
    with anaume.Client(url, api_key=api_key, timeout=timeout) as client:
        answer = client.fill(text, **options)
    if as_json:
        _print_json(answer)
    else:
        print_fill(answer)


def score(
    text: Text,
    method: flags.Method = None,
    context: flags.Context = None,
    prefix: flags.Prefix = None,
    approximate: flags.Approximate = False,
    top_k: Annotated[int | None, typer.Option(help="Show this many candidates for each token.")] = None,
    model: Model = None,
    url: Url = LOCAL_URL,
    api_key: ApiKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: AsJson = False,
) -> None:
    """Ask a running service how likely a text is, token by token."""
    from anaume_cli.answers import print_score

    text = _one_text(text)
    options = flags.given(
        method=method, context=context, prefix=prefix, approximate=approximate, top_k=top_k, model=model
    )
    with anaume.Client(url, api_key=api_key, timeout=timeout) as client:
        answer = client.score(text, **options)
    if as_json:
        _print_json(answer)
    else:
        print_score(text, answer)


def rank(
    texts: Annotated[
        list[str], typer.Argument(metavar="TEXT...", help="The texts, or - to read one a line from standard input.")
    ],
    prior: Annotated[
        list[float] | None, typer.Option(help="Your own score for a text, as a log. Repeat it for each, in order.")
    ] = None,
    weight: flags.Weight = None,
    per_token: flags.PerToken = False,
    method: flags.Method = None,
    context: flags.Context = None,
    prefix: flags.Prefix = None,
    approximate: flags.Approximate = False,
    model: Model = None,
    url: Url = LOCAL_URL,
    api_key: ApiKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: AsJson = False,
) -> None:
    """Ask a running service to order texts, the most likely first."""
    from anaume_cli.answers import print_ranking

    if texts == ["-"]:
        # An empty line is an empty text, or each later text would get the wrong index and prior.
        texts = [line.rstrip("\r") for line in _read_standard_input()[1].removesuffix("\n").split("\n")]
    options = flags.given(
        priors=prior or None,
        weight=weight,
        per_token=per_token,
        method=method,
        context=context,
        prefix=prefix,
        approximate=approximate,
        model=model,
    )
    with anaume.Client(url, api_key=api_key, timeout=timeout) as client:
        answer = client.rank(texts, **options)
    if as_json:
        _print_json(answer)
    else:
        print_ranking(answer)


def correct(
    text: Text,
    confusion: flags.Confusion = None,
    confusions: flags.ConfusionsFile = None,
    protect: flags.Protect = None,
    profile: flags.ProfileFile = None,
    threshold: flags.Threshold = None,
    model: Model = None,
    url: Url = LOCAL_URL,
    api_key: ApiKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: AsJson = False,
) -> None:
    """Ask a running service to repair the scanning errors in a text of any length.

    A terminal gets a diff. A pipe or a file gets only the corrected text.
    """
    from anaume_batch.readers.ocr_formats import check_not_ocr_markup
    from anaume_cli.answers import print_corrections

    options = flags.correct_fields(confusion, confusions, protect, profile, threshold) | flags.given(model=model)
    mark, sent = _read_standard_input() if text == "-" else ("", text)
    check_not_ocr_markup("Standard input" if text == "-" else "The text", sent)
    if text == "-" and not sent.strip():  # A scan has blank pages too.
        answer = anaume.CorrectAnswer(text=sent, corrections=[], model="")
    else:
        with anaume.Client(url, api_key=api_key, timeout=timeout) as client:
            answer = client.correct(sent, **options)
    if as_json:
        _print_json(answer)
    elif sys.stdout.isatty():
        print_corrections(sent, answer)
    elif text == "-":
        sys.stdout.buffer.write((mark + answer.text).encode())
    else:
        print(answer.text)


def sparse(
    text: Text,
    top_k: Annotated[int | None, typer.Option(help="Keep only the greatest values.", show_default="all")] = None,
    query: flags.Query = False,
    model: Model = None,
    url: Url = LOCAL_URL,
    api_key: ApiKey = None,
    timeout: Timeout = _TIMEOUT,
    as_json: AsJson = False,
) -> None:
    """Ask a running service for a text's sparse vector, for search."""
    from anaume_cli.answers import print_vector

    text = _one_text(text)
    with anaume.Client(url, api_key=api_key, timeout=timeout) as client:
        answer = client.sparse(text, **flags.given(top_k=top_k, query=query, model=model))
    if as_json:
        _print_json(answer)
    else:
        print_vector(answer)


def _one_text(argument: str) -> str:
    return _read_standard_input()[1].rstrip("\r\n") if argument == "-" else argument


def _read_standard_input() -> tuple[str, str]:
    """Any byte order mark, and the text. Line ends are kept, so a corrected file differs only in its corrections."""
    try:
        content = sys.stdin.buffer.read().decode()
        return "\ufeff" * content.startswith("\ufeff"), content.removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise AnaumeError("Standard input is not UTF-8. Convert it first, as with 'iconv -f cp932 -t utf-8'.") from None


def _print_json(answer: "BaseModel") -> None:
    print(answer.model_dump_json(exclude_none=True))
