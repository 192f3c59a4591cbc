"""Tells whether a tokenizer from elsewhere is the one that a model's embeddings were trained with.

A vocabulary has many twins, such as "ship" and "##ship": one spelling, at a word's start and inside a word. Training
puts their embeddings close together. Under another vocabulary's numbering, the two rows have nothing in common.
"""

import random
from collections.abc import Mapping

import torch

from anaume.errors import TraceError

_MARKS = ("##", "▁", "Ġ")
_PAIRS = 300
_CLOSEST_SHARE = 0.01
# In six published models, over half of the twins are close under the model's tokenizer, and under 5% with another.
_FEWEST_CLOSE = 0.15
# The cosine to a row's nearest neighbour, in units of chance. Random rows reach about 4, and those six models 8 to 20.
_TRAINED = 7
# Early training moves all rows along a few directions, by frequency. That makes neighbours long before it joins twins.
_SHARED_DIRECTIONS = 16


def check_fit(vocabulary: Mapping[str, int], embeddings: torch.Tensor, origin: str) -> None:
    """Says nothing without evidence: if there are few twins, or the embeddings have learned nothing."""
    # Single characters are left out, since most are too rare to have been learned.
    twins = sorted(
        (index, vocabulary[twin])
        for token, index in vocabulary.items()
        for mark in _MARKS
        if token.startswith(mark) and len(twin := token.removeprefix(mark)) > 1 and twin in vocabulary
    )
    if len(twins) < _PAIRS:
        return
    pairs = torch.tensor(random.Random(0).sample(twins, _PAIRS))
    rows = embeddings - embeddings.mean(0)
    shared = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -_SHARED_DIRECTIONS:]
    rows = torch.nn.functional.normalize(rows - rows @ shared @ shared.T, dim=1)
    cosines = (rows[pairs[:, 0]] @ rows.T).scatter_(1, pairs[:, :1], 0.0)
    if cosines.amax(1).median() * rows.size(1) ** 0.5 < _TRAINED:
        return
    ranks = (cosines > cosines.gather(1, pairs[:, 1:])).sum(1)
    if (ranks < len(rows) * _CLOSEST_SHARE).float().mean() < _FEWEST_CLOSE:
        raise TraceError(
            f"It seems that the model was not trained with the tokenizer of {origin}: its size fits, but tokens that "
            "are spelled alike have unrelated embeddings. Give '--tokenizer' the one that it was trained with. If you "
            "are sure of this one, copy its files into the checkpoint's folder, and leave out the flag."
        )
