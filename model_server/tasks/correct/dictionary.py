"""What a Japanese dictionary makes of a spelling. It knows far more words than a vocabulary, and costs no pass."""

import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import fugashi
import ipadic

# MeCab's output formats. For each word and for the end, the first has its length in bytes, the id of its part of
# speech or 0 if it is unknown, and the cost so far. The second has only the last of these, and is twice as fast.
_WORDS = '-F "%pL %h %pc " -U "%pL 0 %pc " -E "0 0 %pc"'
_COST = '-F "" -U "" -E "%pc"'
_PROPER_NOUNS, _PEOPLE = range(41, 48), range(42, 45)
# IPADIC's costs are natural logs, times this.
_COST_SCALE = 800

# A tagger is not thread-safe, and fugashi never frees one. A parse takes microseconds, so all threads share one.
_tagger = functools.cache(lambda output: fugashi.GenericTagger(f'{ipadic.MECAB_ARGS} -O "" {output}'))
_lock = threading.Lock()


class Word(NamedTuple):
    length: float
    cost: float
    """How unlikely it is after the word before it."""
    next_cost: float
    is_unknown: bool
    is_name: bool


class Parse(NamedTuple):
    cost: float
    """How unlikely the whole text is."""
    words: int
    word: Word
    is_person: bool


def costs(left: str, middles: Sequence[str], right: str) -> list[float]:
    """How unlikely each is between the two."""
    return [int(each) / _COST_SCALE for each in _parse([left + each + right for each in middles], _COST)]


def parse_at(text: str, place: int) -> Parse:
    """Its `word` has this character, or else is the last one."""
    fields, remaining, at = ["0", *_parse([text], _WORDS)[0].split()], len(text[:place].encode()), 1
    while at < len(fields) - 6 and (remaining := remaining - int(fields[at])) >= 0:
        at += 3
    before, length, kind, own, _, _, after = map(int, (fields + fields[-3:])[at - 1 : at + 6])
    both = (own - before) / _COST_SCALE, (after - own) / _COST_SCALE
    word = Word(min(6, length / 3), *both, kind == 0, kind in _PROPER_NOUNS)
    return Parse(int(fields[-1]) / _COST_SCALE, len(fields) // 3, word, kind in _PEOPLE)


def _parse(texts: Sequence[str], output: str) -> list[str]:
    with _lock:
        parse = _tagger(output).parse
        return [parse(text.replace("\0", " ")) for text in texts]
