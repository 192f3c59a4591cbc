"""The Japanese words of a model's vocabulary, found by all their characters but one."""

import re
from collections import defaultdict
from weakref import WeakKeyDictionary

from model_server.text.tokenizer import Tokenizer

LETTER = "[ぁ-ゖァ-ヺー々一-鿿]"
_LONGEST = 6
_WORD = re.compile(f"{LETTER}{{2,{_LONGEST}}}")


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        missing = defaultdict[str, str](str)
        for word in sorted(set(filter(_WORD.fullmatch, map(tokenizer.written, range(len(tokenizer.labels)))))):
            for place, character in enumerate(word):
                missing[f"{word[:place]}_{word[place + 1 :]}"] += character
        self._missing = dict(missing)

    def completions(self, left: str, right: str) -> dict[str, int]:
        """The characters that make a word with the end of `left` and the start of `right`, and its greatest length."""
        found: dict[str, int] = {}
        for length in range(2, _LONGEST + 1):
            for before in range(max(0, length - 1 - len(right)), min(length - 1, len(left)) + 1):
                if characters := self._missing.get(f"{left[len(left) - before :]}_{right[: length - 1 - before]}"):
                    found |= dict.fromkeys(characters, length)
        return found


_vocabularies: WeakKeyDictionary[Tokenizer, Vocabulary] = WeakKeyDictionary()


def vocabulary_of(tokenizer: Tokenizer) -> Vocabulary:
    """It is made when a model first corrects a text, and freed with that model."""
    return _vocabularies.get(tokenizer) or _vocabularies.setdefault(tokenizer, Vocabulary(tokenizer))
