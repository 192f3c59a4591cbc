"""Windows: the parts of a text that the model reads. A text within the model's limit is one window."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anaume.bundle.manifest import TokenizerSpec
from model_server.backends.base import Ints
from model_server.text.blanks import Masked
from model_server.text.pieces import Piece


@dataclass(frozen=True)
class Window:
    ids: Ints
    """With the start and end tokens."""
    first: int
    """Which of the text's tokens it begins with."""
    start: int
    end: int
    blanks: Mapping[int, Piece]
    """The masks that are read here, by their position in `ids`."""


def windows_around(masked: Masked, text_length: int, width: int, spec: TokenizerSpec) -> list[Window]:
    """One window of at most `width` of the text's tokens centred on each mask; masks share one where they can."""
    pieces = masked.pieces
    masks_by_first: dict[int, list[int]] = {}
    for index in masked.masks:
        masks_by_first.setdefault(max(0, min(index - width // 2, len(pieces) - width)), []).append(index)
    windows = []
    for first, masks in masks_by_first.items():
        seen = pieces[first : first + width]
        windows.append(
            Window(
                np.array(spec.enclose(piece.id for piece in seen), np.int64),
                first,
                start=seen[0].start if first else 0,
                end=seen[-1].end if first + width < len(pieces) else text_length,
                blanks={index - first + 1: pieces[index] for index in masks},
            )
        )
    return windows


def overlapping_windows(ids: list[int], width: int) -> list[list[int]]:
    """The fewest windows of equal length that cover a long text. They overlap, so that each word is whole in one."""
    overlap = width // 16
    count = -(-(len(ids) - overlap) // (width - overlap))
    step = -(-(len(ids) - overlap) // count)
    return [ids[first : first + step + overlap] for first in range(0, len(ids) - overlap, step)]
