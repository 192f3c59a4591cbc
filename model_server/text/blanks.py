"""Finds a request's blanks, however they are marked, and hides them from the model."""

import re
from dataclasses import dataclass

from anaume.api import FillRequest
from anaume.errors import InvalidRequest, LimitExceeded
from anaume.limits import MAX_MASKS
from model_server.text.tokenizer import Piece, Tokenizer

# [MASK] in any mix of ASCII and the full-width forms that a Japanese keyboard gives.
_MARKER = "[\\[［][MＭ][AＡ][SＳ][KＫ][\\]］]"


@dataclass(frozen=True)
class Masked:
    pieces: list[Piece]
    """With offsets into the text as sent."""
    masks: list[int]
    """Which pieces are blanks."""


def split_marked(tokenizer: Tokenizer, text: str) -> list[Piece]:
    """The text's tokens, with each marker as the model's own mask token."""
    markers = re.finditer(f"{_MARKER}|{re.escape(tokenizer.spec.mask_token)}", text)
    return _split_around(tokenizer, text, [marker.span() for marker in markers])


def mask(tokenizer: Tokenizer, request: FillRequest) -> Masked:
    text, mask_id = request.text, tokenizer.spec.mask_id
    marked = re.search(_MARKER, text) or tokenizer.spec.mask_token in text
    if marked and (request.span is not None or request.mask_index is not None):
        other = "mask_index" if request.span is None else "span"
        raise InvalidRequest(f"The request has both a mask in its text and '{other}'; use one of them.")
    if request.span is not None:
        if not 0 <= request.span[0] < request.span[1] <= len(text):
            raise InvalidRequest(
                f"'span' must be [start, end) with 0 <= start < end <= {len(text)}, the text's length in code points."
            )
        pieces = _split_around(tokenizer, text, [request.span])
    else:
        pieces = split_marked(tokenizer, text)
    if request.mask_index is not None:
        if not 1 <= request.mask_index <= len(pieces):
            valid = f"must be from 1 to {len(pieces)} for" if pieces else "has no token to point at in"
            raise InvalidRequest(
                f"'mask_index' {valid} this text: 0 is the start token. POST /tokenize lists the positions."
            )
        index = request.mask_index - 1
        pieces[index] = pieces[index]._replace(id=mask_id)
        return Masked(pieces, [index])
    masks = [index for index, piece in enumerate(pieces) if piece.id == mask_id]
    if not masks:
        raise InvalidRequest("Nothing is masked. Put [MASK] in the text, or give 'mask_index' or 'span'.")
    if len(masks) > MAX_MASKS:
        raise LimitExceeded(f"The text has {len(masks):,} masks; the limit is {MAX_MASKS}.")
    return Masked(pieces, masks)


def _split_around(tokenizer: Tokenizer, text: str, blanks: list[tuple[int, int]]) -> list[Piece]:
    """Tokenize with a mask token in place of each blank, exactly as if the caller had typed it there."""
    token = tokenizer.spec.mask_token
    if all(text[start:end] == token for start, end in blanks):
        return tokenizer.split(text)
    parts: list[str] = []
    origins: list[int] = []
    done = 0
    for start, end in blanks:
        parts += text[done:start], token
        origins += [*range(done, start), *[start] * len(token)]
        done = end
    origins += range(done, len(text) + 1)
    pieces = tokenizer.split("".join(parts) + text[done:])
    return [Piece(piece.id, origins[piece.start], origins[piece.end]) for piece in pieces]
