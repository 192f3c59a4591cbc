"""Cuts a text into the stretches that are searched one by one, so that the cost is linear in its length."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from model_server.model import Model
from model_server.text.cleaned import Cleaned

_SENTENCE = re.compile(r".*?(?:[。!?]+[」』)〕】》”’]*|\.(?= )|(?<=[ぁ-ー一-鿿])\.+|$)", re.DOTALL)
# A longer sentence is cut into parts, and each is read with a few characters of the next and the last.
_LONGEST, _OVERLAP = 120, 10
# A vocabulary of bytes may need this many tokens for a character.
_MOST_TOKENS = 4


class Sentence(NamedTuple):
    text: str
    start: int
    """Where it begins in the cleaned text."""
    own: range
    """The places in `text` at which an edit may start. The rest is only context."""


def sentences(cleaned: Cleaned, model: Model) -> Iterator[Sentence]:
    width = model.manifest.max_tokens - 3  # With room for an edit that adds a token.

    def fits(text: str) -> bool:
        return _MOST_TOKENS * len(text) < width or len(model.tokenizer.split(text)) <= width

    for paragraph in pairwise([*cleaned.paragraphs, len(cleaned.text)]):
        for match in _SENTENCE.finditer(cleaned.text, *paragraph):
            if text := match[0].strip():
                start, count = match.start() + match[0].index(text), -(-len(text) // _LONGEST)
                while count < len(text) and not all(fits(each.text) for each in _parts(text, start, count)):
                    count = min(len(text), 2 * count)
                yield from (each for each in _parts(text, start, count) if fits(each.text))


def _parts(text: str, start: int, count: int) -> Iterator[Sentence]:
    overlap = min(_OVERLAP, len(text) // count // 4)
    for first, last in pairwise(len(text) * index // count for index in range(count + 1)):
        left = max(0, first - overlap)
        yield Sentence(
            text[left : last + overlap], start + left, range(first - left, last - left + (last == len(text)))
        )
