"""Which characters a scanner tends to write for which. scripts/fit_misreadings.py makes the data with Tesseract.

Shapes miss much of this: a scanner fails on the kanji that it was not taught, and has favourites to write instead.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_server.tasks.correct.shapes import is_rare, shapes

MISREADINGS_FILE = Path(__file__).with_name("misreadings.npz")
_LIKELIEST = 200
# The log of how much less often a rare kanji is printed than a common one.
_RARITY = 3
_LEAST_CHANCE = -12.0


class Origins(NamedTuple):
    """What may have been printed where one character was read."""

    chances: NDArray[np.float16]
    """For each of `Shapes.characters`, the log-probability that it is read so, if it is misread."""
    likeliest: str


class Misreadings:
    """Its lists are in the order of `Shapes.characters`."""

    def __init__(self) -> None:
        with np.load(MISREADINGS_FILE) as stored:
            self._printed, self._read = stored["printed"].astype(np.float32), stored["read"].astype(np.float32)
            self.misread: list[float] = stored["misread"].tolist()
            """The log of the share of a printed character's readings that are wrong."""
            self.swapped_in: list[float] = stored["swapped_in"].tolist()
            """The log of how often it was written for another."""
            self.added: list[float] = stored["added"].tolist()
            """The log of how often it was written for nothing."""
        self._prior = np.array(self.misread) - _RARITY * np.array([is_rare(each) for each in shapes().characters])
        self.origins = functools.lru_cache(512)(self._origins)

    def _origins(self, place: int) -> Origins:
        chances = np.einsum("cv,v->c", self._printed, self._read[place])  # BLAS would start threads for this.
        likeliest = np.argsort(-(chances + self._prior))[:_LIKELIEST].tolist()
        characters = shapes().characters
        return Origins(chances.astype(np.float16), "".join(characters[each] for each in likeliest if each != place))


misreadings = functools.cache(Misreadings)


def chance(read: str, printed: str) -> float:
    """The log-probability that a scanner which misreads `printed` writes `read`."""
    places = shapes().places
    if read not in places or printed not in places or read == printed:
        return _LEAST_CHANCE
    return max(_LEAST_CHANCE, float(misreadings().origins(places[read]).chances[places[printed]]))
