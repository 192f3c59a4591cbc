"""How fast one model reads tokens on this hardware."""

import statistics
from collections import deque

# The median of this many full batches passes over one that a pause or a busy neighbour slowed.
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 15


class Speed:
    def __init__(self, seed: float) -> None:
        """Every figure is in seconds for each token. `seed` was measured when the model was loaded."""
        self.best = self.now = seed
        self._samples: deque[float] = deque(maxlen=_MOST_SAMPLES)

    def add(self, sample: float) -> None:
        self._samples.append(sample)
        if len(self._samples) >= _FEWEST_SAMPLES:
            self.now = statistics.median(self._samples)
            self.best = min(self.best, self.now)  # The machine may have been busy while the model loaded.

    def reset(self) -> None:
        """Whatever slowed earlier requests says nothing of the next one to find the model idle."""
        self._samples.clear()
        self.now = self.best
