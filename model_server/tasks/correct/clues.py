"""What is known of an edit before the model reads it. These are the first inputs of the built-in weights.

After any change here, fit those weights again.
"""

import functools
import math
import unicodedata
from typing import NamedTuple

from model_server.tasks.correct import dictionary
from model_server.tasks.correct.edits import Edit
from model_server.tasks.correct.look_alikes import LOOK_ALIKES
from model_server.tasks.correct.misreadings import chance, misreadings
from model_server.tasks.correct.proposals import IS_LETTER, Proposals
from model_server.tasks.correct.shapes import is_rare, shapes
from model_server.tasks.correct.trial import Trial

# A name's kanji are its owner's choice, and a changed name does more harm than a wrong word. So an edit from one
# spelling of a name to another starts with these log-odds, and needs strong evidence.
_NAME_LOG_ODDS = -3
_UNLIKE = 0.0, math.log(5000)


class _Letter(NamedTuple):
    is_hiragana: bool
    is_katakana: bool
    is_letter: bool
    is_rare: bool
    ink: float = 0
    misread: float = 0
    swapped_in: float = 0
    added: float = 0


class Clues:
    def __init__(self, proposals: Proposals) -> None:
        self._proposals, self._text, self._look = proposals, proposals.text, proposals.look
        self._places: dict[tuple[int, int], tuple[dictionary.Parse, list[float]]] = {}

    def trial(self, edit: Edit) -> Trial:
        start, end, replacement, parts = edit
        if (start, end) not in self._places:
            parse, spelling = self._spelling(start, end, self._text[start:end])
            self._places[start, end] = parse, [*spelling, *self._place(start, end)]
        (old_parse, unchanged), (parse, spelling) = self._places[start, end], self._spelling(start, end, replacement)
        old, new, offer = self._text[start:end][:1], replacement[:1], self._proposals.offers.get(edit)
        # A scanner often writes both of two readings of one character, so a deletion looks at the neighbours.
        others = [new] if new else [self._text[start - 1 : start], self._text[end : end + 1]]
        cosine, rank = max(_likeness(old, other) for other in others)
        clues = [
            *unchanged,
            *spelling,
            bool(parts),
            cosine,
            rank,
            max(chance(old, other) for other in others),
            new in LOOK_ALIKES.get(old, ()),
            _unvoiced(old) == _unvoiced(new),
            offer is not None,
            0 if offer is None else offer + self._look.surprise(self._look.token_at(start)),
            max(-20, min(20, old_parse.cost - parse.cost)),
            old_parse.words - parse.words,
        ]
        is_rare_spelling = _letter(old).is_rare and parse.word.is_name
        is_name = old >= "一" and new >= "一" and (old_parse.is_person or parse.is_person or is_rare_spelling)
        return Trial(edit, clues, _NAME_LOG_ODDS if is_name else 0, rank / _UNLIKE[1])

    def _spelling(self, start: int, end: int, written: str) -> tuple[dictionary.Parse, list[float]]:
        """How well `written` fits in this place."""
        text, (left, right) = self._text, self._proposals.around(start, end)
        parse, letter = dictionary.parse_at(left + written + right, len(left)), _letter(written[:1])
        # With nothing written, the character after the place is the one that may complete a word.
        words = self._proposals.completions(start, start + 1 if len(written) > 1 else end + (not written))
        pairs = [each for each in (left[-1:] + written[:1], written[-1:] + right[:1]) if len(each) == 2]
        return parse, [
            *parse.word,
            *letter,
            not written,
            words.get(written[:1] or right[:1], 0),
            (_letter(left[-1:])[:3] == letter[:3]) + (_letter(right[:1])[:3] == letter[:3]),
            any(each in text[:start] or each in text[end:] for each in pairs),
        ]

    def _place(self, start: int, end: int) -> list[float]:
        text, look, token = self._text, self._look, self._look.token_at(start)
        piece = look.scored.pieces[token]
        return [
            *map(look.surprise, range(token - 1, token + 2)),
            look.surprise(token - 2) + look.surprise(token + 2),
            float(look.scores[token].best[0]),
            min(6, piece.end - piece.start),
            sum(look.surprises) / len(look.surprises),
            math.log(len(text)),
            text[-1] in "。!?",
            start == 0,
            end == len(text),
            # Beside a character that it finds hard, a scanner often writes one more.
            *(_letter(each).misread for each in (text[start - 1 : start], text[end : end + 1])),
        ]


def _likeness(old: str, new: str) -> tuple[float, float]:
    """The cosine between their shapes, and the log of how many are nearer."""
    known = shapes()
    if old not in known.places or new not in known.places:
        return _UNLIKE
    likeness, other = known.likeness(known.places[old]), known.places[new]
    return float(likeness.cosines[other]), math.log1p(likeness.ranks[other])


def _unvoiced(character: str) -> str:
    return unicodedata.normalize("NFD", character)[:1]


@functools.lru_cache(8192)
def _letter(character: str) -> _Letter:
    kind = "ぁ" <= character <= "ゖ", "ァ" <= character <= "ー", bool(IS_LETTER.match(character)), is_rare(character)
    if (place := shapes().places.get(character)) is None:
        return _Letter(*kind)
    known = misreadings()
    return _Letter(*kind, shapes().ink[place], known.misread[place], known.swapped_in[place], known.added[place])
