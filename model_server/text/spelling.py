"""The tokens that a caller's own candidate has in its blank."""

from anaume.errors import InvalidRequest
from model_server.text.blanks import Masked
from model_server.text.tokenizer import Tokenizer

# Enough on each side to settle where words begin and end.
_CONTEXT_CHARS = 32


def spell(tokenizer: Tokenizer, text: str, masked: Masked, mask: int, target: str) -> tuple[int, ...]:
    """The ids of `target` in the place of the text's `mask`th blank, counting from 0."""
    # A vocabulary that marks spaces has each word twice, and only the context can say which is meant.
    exact = tokenizer.find(target) if tokenizer.spec.continuation or tokenizer.spec.mecab else None
    if exact is not None and exact not in tokenizer.spec.special_ids:
        return (exact,)
    blank = masked.pieces[masked.masks[mask]]
    after_previous = masked.pieces[masked.masks[mask - 1]].end if mask else 0
    before_next = masked.pieces[masked.masks[mask + 1]].start if mask + 1 < len(masked.masks) else len(text)
    left = text[max(after_previous, blank.start - _CONTEXT_CHARS) : blank.start]
    right = text[blank.end : min(before_next, blank.end + _CONTEXT_CHARS)]
    previous = masked.pieces[masked.masks[mask] - 1].id if masked.masks[mask] else None
    # Where a token would straddle the blank's edge, do without the context on that side.
    for before, after in ((left, right), (left, ""), ("", right), ("", "")):
        if ids := _within(tokenizer, before, target.strip(), after, previous):
            return ids
    raise InvalidRequest(f"The model's vocabulary cannot spell the target {target!r}; leave it out.")


def _within(tokenizer: Tokenizer, before: str, word: str, after: str, previous: int | None) -> tuple[int, ...]:
    start, end = len(before), len(before) + len(word)
    everything = tokenizer.split(before + word + after)
    pieces = [piece for piece in everything if piece.end > start and piece.start < end]
    if not pieces or any(
        piece.start < start or piece.end > end or piece.id in tokenizer.spec.special_ids for piece in pieces
    ):
        return ()
    # A mask swallows the space before it, so a token for that space alone is the target's to supply.
    last = [piece.id for piece in everything if piece.end <= start][-1:]
    space = [token for token in last if token != previous and not tokenizer.labels[token].strip()]
    return (*space, *(piece.id for piece in pieces))
