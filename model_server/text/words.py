"""What counts as one word. Spaces or MeCab tell where they can, and otherwise the scripts of the characters do."""

import re
import unicodedata

from model_server.text.spacing import in_word, is_unspaced
from model_server.text.tokenizer import Tokenizer

# Without a dictionary, a word is a run of one script, or kanji with a kana ending that is not a particle.
_WORD = re.compile("L+|K[K-]*|H[H-]*|C+H{0,3}|O+")
_WORD_START = re.compile("L+|[K-]+|[H-]+|C+H{0,3}|O+")
_PARTICLE = re.compile("[のはがをにへとでもや]|から|まで|より|など|だ|な$")
_SMALL_KANA = "ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮ"
# A longer run of one script is several words. So is most of hiragana, in which particles and endings follow each other.
_LONGEST_RUN = {"C": 4, "K": 12, "L": 30}


def may_begin_word(tokenizer: Tokenizer, characters: str) -> bool:
    """Whether a word can have these characters in a row."""
    if tokenizer.spec.mecab:
        return all(map(in_word, characters))
    return bool(_WORD_START.fullmatch(_scripts(characters))) and not _has_particle(characters)


def is_word(tokenizer: Tokenizer, characters: str) -> bool:
    if not characters or characters[0] in _SMALL_KANA or _script(characters[0]) in "-." or characters[-1] in "っッ":
        return False
    if tokenizer.spec.mecab:
        return all(map(in_word, characters)) and len(tokenizer.words(characters)) == 1
    return bool(_WORD.fullmatch(_scripts(characters))) and not _has_particle(characters)


def is_kana(character: str) -> bool:
    return _script(character) in "HK-"


def widen(text: str, start: int, end: int, by_script: bool) -> tuple[int, int]:
    """To the whole word, in a script that has spaces. With `by_script`, also to a short run of kanji or katakana."""
    return _word_around(text, start, by_script)[0], _word_around(text, end, by_script)[1]


def _word_around(text: str, place: int, by_script: bool) -> tuple[int, int]:
    """The word that has a character on each side of this place, or else the place alone."""
    origin = max(0, place - _LONGEST_RUN["L"])
    for run in re.finditer("L+|C+|K[K-]*" if by_script else "L+", _scripts(text[origin : place + _LONGEST_RUN["L"]])):
        if run.start() < place - origin < run.end() and len(run[0]) <= _LONGEST_RUN[run[0][0]]:
            return origin + run.start(), origin + run.end()
    return place, place


def _has_particle(characters: str) -> bool:
    scripts = _scripts(characters)
    return scripts.startswith("C") and "H" in scripts and bool(_PARTICLE.match(characters, scripts.index("H")))


def _scripts(characters: str) -> str:
    return "".join(map(_script, characters))


def _script(character: str) -> str:
    """C is kanji, H hiragana, K katakana, - the long vowel, O another script without spaces, L one with, . the rest."""
    if not in_word(character):
        return "."
    name = unicodedata.name(character, "")
    if "PROLONGED SOUND" in name:
        return "-"
    for script, words in (("C", "IDEOGRAPH"), ("H", "HIRAGANA"), ("K", "KATAKANA")):
        if words in name:
            return script
    return "O" if is_unspaced(character) and "FULLWIDTH" not in name else "L"
