"""Compares two spellings of one short stretch of text, by the scores of the tokens in which they differ."""

import math
import re
from collections.abc import Generator, Sequence
from typing import NamedTuple

from model_server.model import Model
from model_server.passes import Pass, Results
from model_server.tasks.differences import common_ends
from model_server.tasks.scoring import ScoredText, guess, in_steps

# How many tokens are read on each side of a scored token. A fixed number keeps the cost linear in a text's length.
CONTEXT = 24
# A wrong character also makes the tokens beside it unlikely, so this many on each side are scored too.
NEIGHBOURS = 1
# Between two spellings that both surprise the model, as a rare loanword's do, it mostly prefers the commoner letters.
# So a gain is scaled down if the new spelling's tokens average a log-probability below minus this.
_ORDINARY_SURPRISE = 2.5
# Names and loanwords are seldom written in hiragana, so an edit to or from hiragana keeps its whole gain.
_HIRAGANA = re.compile("[\u3041-\u309f]")


class _Spelling:
    def __init__(self, model: Model, text: str) -> None:
        tokenizer = model.tokenizer
        self.scored = ScoredText(model, text, "original", CONTEXT)
        self.tokens = [
            (piece.id, text[piece.start : piece.end] if tokenizer.is_unknown(piece, text) else "")
            for piece in self.scored.pieces
        ]
        """Each token's id, and the characters that it stands for if it is the unknown token."""


class Comparison(NamedTuple):
    old: list[Pass]
    new: list[Pass]
    """The tokens that differ come before their neighbours, since they are likelier to settle the matter."""
    head_start: float
    """What the new spelling gains because the old one has unknown characters."""
    ordinary_surprise: float
    """The most that the new spelling may surprise the model before its gain is scaled down."""


def compare(model: Model, old_text: str, new_text: str) -> Comparison | None:
    """None if the new spelling cannot be preferred. Both are tokenized, since an edit re-splits its neighbours."""
    old, new = _Spelling(model, old_text), _Spelling(model, new_text)
    before, after = common_ends(old.tokens, new.tokens)
    old_range, new_range = range(before, len(old.tokens) - after), range(before, len(new.tokens) - after)
    # One likely token stands for every unknown word, so its score says nothing of the spelling that it hides.
    if not (old_range or new_range) or any(new.tokens[index][1] for index in new_range):
        return None
    head_start = (sum(new.scored.unknown_chars) - sum(old.scored.unknown_chars)) * guess(model)
    new_passes = _passes(new, new_range)
    ordinary = math.inf if _changes_hiragana(old_text, new_text) else _ORDINARY_SURPRISE * max(1, len(new_passes))
    return Comparison(_passes(old, old_range), new_passes, head_start, ordinary)


def gains_above(
    threshold: float, comparisons: Sequence[Comparison]
) -> Generator[list[Pass], Results, dict[int, float]]:
    """The gain of each comparison whose gain is above the threshold, by its index.

    A log-probability is never positive, so each further token of the new spelling can only lower the gain. Most
    comparisons therefore end after a token or two, with the same outcome as if all had been scored.
    """
    scores = yield from in_steps({_key(each): each for one in comparisons for each in one.old}.items())
    old = [one.head_start - sum(float(scores[_key(each)][0].named[0]) for each in one.old) for one in comparisons]
    new = [0.0] * len(comparisons)

    def gain(index: int) -> float:
        """`old` and `new` are surprises, which are log-probabilities negated."""
        return (old[index] - new[index]) / max(1, new[index] / comparisons[index].ordinary_surprise)

    for place in range(max((len(one.new) for one in comparisons), default=0)):
        hopeful = (index for index, one in enumerate(comparisons) if place < len(one.new) and gain(index) > threshold)
        next_scores = yield from in_steps([(index, comparisons[index].new[place]) for index in hopeful])
        for index, (score,) in next_scores.items():
            new[index] -= float(score.named[0])
    return {index: gain(index) for index in range(len(comparisons)) if gain(index) > threshold}


def _changes_hiragana(old_text: str, new_text: str) -> bool:
    return _HIRAGANA.findall(old_text) != _HIRAGANA.findall(new_text)


def _passes(spelling: _Spelling, changed: range) -> list[Pass]:
    """The later changed tokens are hidden too, or they would give each other away and the longer spelling would win."""
    scored, count = spelling.scored, len(spelling.tokens)
    after = range(changed.stop, min(count, changed.stop + NEIGHBOURS))
    before = range(max(0, changed.start - NEIGHBOURS), changed.start)
    inside = [scored.hiding([index], until=changed.stop) for index in changed]
    return inside + [scored.hiding([index]) for index in (*after, *before)]


def _key(each: Pass) -> tuple[bytes, int, int]:
    """Edits that are close together need some of the same passes of the old spelling."""
    return each.ids.tobytes(), each.masks[0], each.named[0]
