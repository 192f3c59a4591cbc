"""The built-in weights, which turn the evidence for an edit into the log-odds that it is right.

There is a small network for each number of readings. scripts/fit_weights.py fits them.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from model_server.backends.base import Floats
from model_server.tasks.correct.trial import READINGS

WEIGHTS_FILE = Path(__file__).with_name("weights.npz")


class Network(NamedTuple):
    """One hidden layer. The last row of each matrix is its bias."""

    hidden: Floats
    output: Floats

    def log_odds(self, evidence: ArrayLike) -> list[float]:
        # BLAS would start threads, and could round a row differently beside other rows.
        hidden = np.tanh(np.einsum("ne,eh->nh", np.array(evidence, np.float32), self.hidden[:-1]) + self.hidden[-1])
        return list((np.einsum("nh,h->n", hidden, self.output[:-1]) + self.output[-1]).tolist())


@functools.cache
def built_in() -> list[Network]:
    with np.load(WEIGHTS_FILE) as stored:
        return [Network(stored[f"hidden{each}"], stored[f"output{each}"]) for each in range(READINGS + 1)]
