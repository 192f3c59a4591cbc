"""Parts unknown characters from their neighbours, so that the model can read those.

One unknown character makes WordPiece's whole word unknown. Without MeCab, that word is a whole run of kana.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from model_server.text.pieces import Piece
from model_server.text.tokenizer import Tokenizer


class Parted(NamedTuple):
    text: str
    spaces: Sequence[int]
    """Where `text` has the spaces that were added."""

    def as_sent(self, piece: Piece) -> Piece:
        return Piece(piece.id, *(place - bisect_left(self.spaces, place) for place in (piece.start, piece.end)))


def part_unknown(tokenizer: Tokenizer, text: str) -> Parted:
    """The text with a space wherever a known character and an unknown one meet inside an unknown token."""
    unknown = [range(each.start, each.end) for each in tokenizer.split(text) if tokenizer.is_unknown(each, text)]
    alone = " ".join({text[place]: None for places in unknown for place in places})
    known = {
        alone[each.start : each.end]
        for each in tokenizer.split(alone)
        if tokenizer.written(each.id) and not tokenizer.is_unknown(each, alone)
    }
    cuts = [at for places in unknown for at in places[1:] if (text[at - 1] in known) != (text[at] in known)]
    parts = (text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
    return Parted(" ".join(parts), [cut + earlier for earlier, cut in enumerate(cuts)])
