"""Counts wrong characters, in a way that a text's layout does not change."""

import re
import unicodedata

from rapidfuzz.distance import Levenshtein

# Japanese and Chinese letters and punctuation. Korean is left out, because it is written with spaces.
_UNSPACED = "\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_LAYOUT = re.compile(f"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}])")


def plain(text: str) -> str:
    """In NFKC, with no space or line break beside a Japanese character, and elsewhere one space for each run."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    # A voicing mark that a space or a line break had parted from its kana can now join it.
    return unicodedata.normalize("NFC", _LAYOUT.sub("", spaced))


def count_errors(text: str, plain_answer: str) -> int:
    """How many characters must be added, removed or replaced."""
    # With a hint, the time for a long text grows with its errors, and not with the square of its length.
    return Levenshtein.distance(plain(text), plain_answer, score_hint=32)
