"""Finds a request's blanks, however they are marked, and hides them from the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from anaume.api.fill import FillRequest
from anaume.api.service import Token, TokenizeAnswer
from anaume.errors import InvalidRequest, LimitExceeded
from anaume.limits import MAX_MASKS
from model_server.text import words
from model_server.text.pieces import Piece, TokenRun, align
from model_server.text.tokenizer import Tokenizer
from model_server.text.unknown import part_unknown

# [MASK] in any mix of ASCII and the full-width forms that a Japanese keyboard gives.
_MARKER = "[\\[［][MＭ][AＡ][SＳ][KＫ][\\]］]"


@dataclass(frozen=True)
class Masked:
    pieces: list[Piece]
    """With offsets into the text as sent."""
    masks: list[int]
    """Which pieces are blanks."""
    hidden: Sequence[Piece] | None = None
    """The text's own tokens that its one mask hides. None where the caller typed the masks."""
    span: tuple[int, int] | None = None
    """The characters that a target replaces. The mask covers more if they begin or end inside a token."""


def split_marked(tokenizer: Tokenizer, text: str) -> list[Piece]:
    """The text's tokens, with each marker as the model's own mask token."""
    markers = re.finditer(f"{_MARKER}|{re.escape(tokenizer.spec.mask_token)}", text)
    return _split_around(tokenizer, text, [marker.span() for marker in markers])


def list_tokens(tokenizer: Tokenizer, text: str) -> TokenizeAnswer:
    return TokenizeAnswer(
        tokens=[
            Token(index=index, token=tokenizer.spelling(piece.id), start=piece.start, end=piece.end)
            for index, piece in enumerate(split_marked(tokenizer, text), 1)
        ]
    )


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
        return _hide_span(tokenizer, text, *request.span)
    pieces = split_marked(tokenizer, text)
    if request.mask_index is not None:
        if not 1 <= request.mask_index <= len(pieces):
            valid = f"must be from 1 to {len(pieces)} for" if pieces else "has no token to point at in"
            raise InvalidRequest(
                f"'mask_index' {valid} this text: 0 is the start token. POST /tokenize lists the positions."
            )
        index = request.mask_index - 1
        hidden, pieces[index] = pieces[index], pieces[index]._replace(id=mask_id)
        return Masked(pieces, [index], [hidden])
    masks = [index for index, piece in enumerate(pieces) if piece.id == mask_id]
    if not masks:
        raise InvalidRequest("Nothing is masked. Put [MASK] in the text, or give 'mask_index' or 'span'.")
    if len(masks) > MAX_MASKS:
        raise LimitExceeded(f"The text has {len(masks):,} masks; the limit is {MAX_MASKS}.")
    return Masked(pieces, masks)


def mask_words(tokenizer: Tokenizer, request: FillRequest) -> Masked:
    """As `mask`, but a blank that lies inside a word hides all of that word."""
    masked, text = mask(tokenizer, request), request.text
    if request.span is not None:
        word = text[slice(*request.span)].strip()
        if not word:
            return masked
        start = text.index(word, request.span[0])
        blank = words.widen(text, start, start + len(word), by_script=False)
    elif request.mask_index is not None:
        _, start, end = masked.pieces[masked.masks[0]]
        if tokenizer.spec.mecab:
            whole = next(each for each in tokenizer.words(text) if each[-1].end >= end)
            blank = whole[0].start, whole[-1].end
        else:
            blank = words.widen(text, start, max(end, min(start + 1, len(text))), by_script=True)
    else:
        return masked
    pieces = _split_around(tokenizer, text, [blank])
    return Masked(pieces, [[piece.id for piece in pieces].index(tokenizer.spec.mask_id)])


def is_before_word(tokenizer: Tokenizer, masked: Masked) -> bool:
    """Whether the mask hides a part of a whole text, in which the next token starts a word."""
    following = masked.pieces[masked.masks[0] + 1 : masked.masks[0] + 2]
    return masked.hidden is not None and any(tokenizer.starts_word(piece.id) for piece in following)


def _hide_span(tokenizer: Tokenizer, text: str, start: int, end: int) -> Masked:
    """One mask in the place of every token that has any of these characters. The other tokens stay as they are."""
    word = text[start:end].strip() or text[start:end]  # Selecting a word often takes a space with it.
    first = text.index(word, start)
    last, mask_id = first + len(word), tokenizer.spec.mask_id

    def hides_more(run: TokenRun) -> bool:
        special = (piece for piece in run.inside if piece.id in tokenizer.spec.special_ids)
        return any(piece.start < start or piece.end > end for piece in special)

    run = TokenRun.overlapping(pieces := tokenizer.split(text), first, last)
    if hides_more(run):
        parted = part_unknown(tokenizer, text)
        run = TokenRun.overlapping(pieces := [*map(parted.as_sent, tokenizer.split(parted.text))], first, last)
    if hides_more(run):  # Several unknown characters in a row have no tokens to keep.
        pieces = _split_around(tokenizer, text, [(first, last)])
        return Masked(pieces, [[piece.id for piece in pieces].index(mask_id)])
    covered = align([run], first, last)
    masked = [*pieces[: run.first], Piece(mask_id, *covered), *pieces[run.last :]]
    return Masked(masked, [run.first], run.inside, (max(start, covered[0]), min(end, covered[1])))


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
