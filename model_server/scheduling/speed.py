"""How fast one model reads tokens on this hardware."""

import statistics
from collections import deque

# The median of this many full batches passes over one that a pause or a busy neighbour slowed.
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 15
# One batch may seem up to this many times faster than the model is.
_LUCK = 1.5


class Speed:
    def __init__(self, seed: float) -> None:
        """Every figure is in seconds for each token. `seed` was measured when the model was loaded."""
        self.best = self.now = seed
        self._samples: deque[float] = deque(maxlen=_MOST_SAMPLES)

    def add(self, sample: float, is_full: bool) -> None:
        """A small batch is slower for each token, so it can only show that the seed was too slow."""
        self.best = min(self.best, _LUCK * sample)  # The machine may have been busy while the model loaded.
        if is_full:
            self._samples.append(sample)
        self.now = statistics.median(self._samples) if len(self._samples) >= _FEWEST_SAMPLES else self.best
        self.best = min(self.best, self.now)

    def reset(self) -> None:
        """Whatever slowed earlier requests says nothing of the next one to find no backlog."""
        self._samples.clear()
        self.now = self.best
