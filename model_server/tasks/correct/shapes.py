"""How alike two characters look. scripts/draw_shapes.py makes the data from a font."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SHAPES_FILE = Path(__file__).with_name("shapes.npz")
_NEAREST = 200


class Likeness(NamedTuple):
    """One character beside all the others, each by its place in `Shapes.characters`."""

    cosines: NDArray[np.float16]
    ranks: NDArray[np.int16]
    nearest: str


class Shapes:
    def __init__(self) -> None:
        with np.load(SHAPES_FILE) as stored:
            self.characters = "".join(map(chr, stored["characters"]))
            vectors = stored["vectors"].astype(np.float32)
            self.ink: list[float] = (stored["ink"] / 255).tolist()
        self.places = {character: place for place, character in enumerate(self.characters)}
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self.likeness = functools.lru_cache(512)(self._likeness)

    def _likeness(self, place: int) -> Likeness:
        cosines = np.einsum("cv,v->c", self.vectors, self.vectors[place])  # BLAS would start threads for this.
        nearest = np.argsort(-cosines).astype(np.int16)
        ranks = np.empty_like(nearest)
        ranks[nearest] = np.arange(len(nearest))
        return Likeness(
            cosines.astype(np.float16), ranks, "".join(self.characters[each] for each in nearest[1:_NEAREST].tolist())
        )


shapes = functools.cache(Shapes)


def is_rare(character: str) -> bool:
    """Whether it is a rare kanji. JIS puts the common ones first."""
    return character >= "一" and not b"\xb0" <= character.encode("euc_jis_2004", "replace") < b"\xd0"
