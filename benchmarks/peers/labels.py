"""Reads the answer off a full matrix of logits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def best_labels(tokenizer: Any, ids: NDArray[np.int64], logits: NDArray[np.float32]) -> list[str]:
    row = logits[ids == tokenizer.mask_token_id][0]
    best = np.argpartition(row, -5)[-5:]
    return [tokenizer.decode([token]) for token in best[np.argsort(-row[best])].tolist()]
