"""The flags that `anaume batch` shares with the commands that call a service."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from anaume.errors import AnaumeError

IMAGE_MODEL = "/opt/ml/model"
EXAMPLE_MODEL = "google-bert/bert-base-multilingual-cased"
MODEL_HELP = "A bundle or a store, or else a Hub name or a checkpoint, which is traced once into $ANAUME_HOME."

Method = Annotated[
    Literal["original", "word-l2r"] | None,
    typer.Option(help="word-l2r also hides the later tokens of a word.", show_default="original"),
]
Context = Annotated[
    int | None, typer.Option(help="Tokens to read on each side of a scored one.", min=1, show_default="all that fit")
]
Prefix = Annotated[str | None, typer.Option(help="Text that the model reads first, and that is not scored.")]
Approximate = Annotated[
    bool, typer.Option("--approximate", help="Read several times fewer tokens, for scores that are nearly the same.")
]
Weight = Annotated[
    float | None, typer.Option(help="How much the model counts beside the priors.", min=0, show_default="1")
]
PerToken = Annotated[bool, typer.Option("--per-token", help="Divide each text's score by its length before ranking.")]
WholeWord = Annotated[bool, typer.Option("--whole-word", help="Offer complete words of one or more tokens.")]
Threshold = Annotated[
    float | None,
    typer.Option(help="The gain that a correction must pass. Raise it for fewer.", min=0, show_default="5"),
]
Confusion = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GROUP",
        help="Strings that get mistaken for each other, as 'their|there', or '・|\"\"' to delete. Repeat it for each.",
        show_default="any scanning error",
    ),
]
ConfusionsFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A file with such a group on each line.")]
Protect = Annotated[
    list[str] | None, typer.Option(metavar="STRING", help="A string that is never changed. Repeat it for each.")
]
ProfileFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A scanner's profile, from 'anaume learn'.")]
Query = Annotated[bool, typer.Option("--query", help="Treat the text as a search query, and not as a document.")]

Command = Callable[..., None]


def in_place_of(name: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """A decorator. The command takes the flags of `build`, and gets its result as the parameter `name`."""
    flags = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(**{name: build(**{flag: given.pop(flag) for flag in flags})}, **given)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        parameters = sorted([*own, *flags.values()], key=lambda each: each.kind)
        # Typer reads a command's flags from these.
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def correct_fields(
    confusion: list[str] | None,
    confusions: Path | None,
    protect: list[str] | None,
    profile: Path | None,
    threshold: float | None,
) -> Any:
    """The request fields for those of correct's flags that the user gave."""
    from anaume.profile_file import read_profile
    from anaume_batch.readers.confusions import read_confusions_file, read_group

    groups = read_confusions_file(confusions) if confusions else []
    groups += [read_group(group, "--confusion") for group in confusion or []]
    return given(
        confusions=groups or None,
        protect=[*filter(None, protect)] if protect else None,
        profile=read_profile(profile) if profile else None,
        threshold=threshold,
    )


def given(**flags: object) -> Any:
    """The flags that the user gave. An older service refuses a field that it does not know, even at its default."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}


def image_model(example: str) -> str:
    """The model for a command that names none. `example` is that command with one named."""
    if not os.path.lexists(IMAGE_MODEL):
        raise AnaumeError(
            f"Name a model, as in: anaume {example}\nOnly a container can leave it out, as it has one in {IMAGE_MODEL}."
        )
    return IMAGE_MODEL
