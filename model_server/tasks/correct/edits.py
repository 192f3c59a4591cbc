"""An edit of a text, and which edits a request forbids."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from anaume.errors import LimitExceeded
from anaume.limits import MAX_TEXT_CHARS
from model_server.text.cleaned import Cleaned

# A scanner tends to repeat a mistake, and two in one word hide each other: with only one of them mended, コ一ヒ一 is
# still no word. So the same replacement in two places this close together is also tried as one edit.
REPEAT_GAP = 3
_NUMERALS = "〇一二三四五六七八九十百千万億兆壱弐参拾"
_NUMERAL, _TWO_FIGURES = re.compile(f"[{_NUMERALS}]"), re.compile(rf"[\d{_NUMERALS}]{{2}}")
# What a model cannot know, however unlikely it looks.
_LITERAL = re.compile(
    r"""
    [-+−.]?\d+(?:[^\w\s]\d+)*[十百千万億兆]*[年月日円]?
    | 明治|大正|昭和|平成|令和  # The last era is newer than the dictionary, and than many models.
    | (?:https?://|[A-Z]:(?=\\))(?:[!-~]|(?<=[/\\=#?&_])[^\W!-~]+)+  # An address or a path.
    | ```.*?``` | `[^`。]{1,80}`  # Code in Markdown.
    """,
    re.VERBOSE,
)
# Matches may overlap, so without a limit the work would grow with the text's length times that of the strings.
_MOST_PROTECTED_CHARS = 10 * MAX_TEXT_CHARS


class Edit(NamedTuple):
    """A replacement for the characters `[start, end)`. It inserts if there are none, and deletes if it is empty."""

    start: int
    end: int
    replacement: str
    parts: tuple["Edit", ...] = ()
    """The two edits that it stands for, if it is a pair."""

    def moved(self, by: int) -> "Edit":
        return Edit(self.start + by, self.end + by, self.replacement, tuple(each.moved(by) for each in self.parts))


def edited(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """`text[start:end]` with the edits, which lie inside it and do not overlap."""
    parts: list[str] = []
    for edit in sorted(edits):
        parts += text[start : edit.start], edit.replacement
        start = edit.end
    return "".join(parts) + text[start:end]


def pairs(text: str, repeats: Sequence[Edit]) -> Iterator[Edit]:
    """`repeats` make the same replacement in several places, from left to right."""
    for both in pairwise(repeats):
        first, second = both
        if 0 <= second.start - first.end <= REPEAT_GAP:
            yield Edit(first.start, second.end, edited(text, both, first.start, second.end), both)


def occurrences(string: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(string, start + 1)) >= 0:
        yield start


class Protection:
    def __init__(self, cleaned: Cleaned, strings: Iterable[str], keeps_literals: bool) -> None:
        """Literals are numbers, dates, web addresses and code."""
        text = self._text = cleaned.text
        self._keeps_literals = keeps_literals
        self._is_fixed = bytearray(len(text))
        self._is_joined = bytearray(not cleaned.is_boundary(place) for place in range(len(text) + 1))
        """For each place between two characters, whether they must stay side by side."""
        # Spaces are ignored, since a protected string may be wrapped anywhere.
        places = [place for place, character in enumerate(text) if not character.isspace()]
        unspaced = "".join(text.split())
        for literal in _LITERAL.finditer(text) if keeps_literals else ():
            self._fix(*literal.span())
        for place in cleaned.line_breaks:
            self._fix(place, place + 1)
        matched = 0
        for string in filter(None, {"".join(each.split()) for each in strings}):
            for start in occurrences(string, unspaced):
                if (matched := matched + len(string)) > _MOST_PROTECTED_CHARS:
                    raise LimitExceeded("The strings in 'protect' overlap too often in this text; send fewer.")
                self._fix(places[start], places[start + len(string) - 1] + 1)

    def allows(self, edit: Edit) -> bool:
        if edit.parts:
            return all(map(self.allows, edit.parts))
        if self._is_joined[edit.start] or self._is_joined[edit.end] or any(self._is_fixed[edit.start : edit.end]):
            return False
        return not (self._keeps_literals and self._changes_number(edit))

    def _fix(self, start: int, end: int) -> None:
        self._is_fixed[start:end] = b"\1" * (end - start)
        self._is_joined[start + 1 : end] = b"\1" * (end - start - 1)

    def _changes_number(self, edit: Edit) -> bool:
        """A model cannot know a number. Still, a kanji numeral that stands alone may be a misread `ー` or `ニ`."""
        old, new = self._text[edit.start : edit.end], edit.replacement
        beside = self._text[edit.start - 1 : edit.start] + self._text[edit.end : edit.end + 1]
        if any(map(str.isdigit, new)) or (not (old and new) and _TWO_FIGURES.match(beside)):
            return True
        was, becomes = _NUMERAL.search(old), _NUMERAL.search(new)
        return bool((was and becomes) or ((was or becomes) and (not old or not new or _NUMERAL.search(beside))))
