"""Reads groups of confusions from a flag, a file or a table's cell. `anaume correct` shares it."""

import json
import re
from contextlib import suppress
from pathlib import Path

from anaume import limits
from anaume.csv_rows import read_rows
from anaume.encoding import codec_of
from anaume.errors import InvalidRequest, UnreadableBody
from anaume_batch.errors import io_errors

_EXAMPLE = "以外|意外"
NOTHING = '""'
"""Stands for the empty string. An entry that is merely empty may be a slip, which must not delete text."""
_JSON = re.compile(r'\s*(\[\s*[\["]|\{\s*")')
_LINE_END = re.compile(r"\r\n?|\n")


def split_list(text: str) -> list[str]:
    """Splits at one kind of separator only, so that the entries can hold the later kinds. Empty entries are kept."""
    text = _LINE_END.sub("\n", text)
    # A line break or a tab at either end may be a stray one, so it separates only if nothing else does.
    separator = next((each for within in (text.strip(), text) for each in "\n\t|｜" if each in within), "\n")
    return [entry.strip() for entry in text.split(separator)]


def on_one_line(string: str) -> str:
    """How a table shows what a correction takes out or puts in."""
    return _LINE_END.sub(r"\\n", string) or NOTHING


def read_group(text: str, name: str) -> list[str]:
    """`name` is what the error calls it."""
    group = [*filter(None, split_list(text))]
    if "\t" in text.strip():  # A spreadsheet's row, whose cells may be in quotes.
        with suppress(UnreadableBody):
            group = [cell.strip() for cell in next(read_rows([text], name, "\t")) if cell.strip()]
    group = ["" if each == NOTHING else each for each in group]
    if len(set(group)) < 2:
        raise InvalidRequest(
            f"{name} needs two or more different strings with | between them, as in {_EXAMPLE}, "
            f"not {text.strip()[:60]!r}. To have a string deleted, write ・|{NOTHING}."
        )
    return group


def read_groups(text: str, name: str) -> list[list[str]]:
    """A group on each line, or the JSON of a request's `confusions`."""
    if not _JSON.match(text):
        lines = enumerate((line.lstrip("\ufeff").removesuffix("\x1a") for line in _LINE_END.split(text)), 1)
        return [read_group(line, f"{name}, line {number},") for number, line in lines if line.strip()]
    try:
        groups = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{name} starts like JSON, but is not valid: {error}.") from None
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise InvalidRequest(f"""{name} must be a list of groups, such as [["ー", "一"], ["以外", "意外"]].""")
    return groups


def read_confusions_file(path: Path) -> list[list[str]]:
    with io_errors(f"read {path}"), path.open("rb") as file:
        content = file.read(limits.MAX_BODY_BYTES + 1)
    if len(content) > limits.MAX_BODY_BYTES:
        raise InvalidRequest(f"{path} is over the limit of {limits.MAX_BODY_BYTES:,} bytes.")
    try:
        text = content.decode(codec_of(content))
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not (groups := read_groups(text, str(path))):
        raise InvalidRequest(f"{path} has no groups. Write one on each line, as in {_EXAMPLE}.")
    return groups
