"""Rounds a matrix of weights to 16-bit integers."""

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.program import BLOCK, LARGEST, LENGTH, PANEL


def round_matrix(weight: NDArray[np.float32]) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    """The codes and the scales of [outputs, inputs], laid out as `anaume.bundle.program` says."""
    weight = np.pad(weight, [(0, -weight.shape[0] % PANEL), (0, weight.shape[1] % 2)])
    codes, scales = np.empty(weight.shape, np.int16), []
    for start in range(0, weight.shape[1], BLOCK):
        block = weight[:, start : start + BLOCK].astype(np.float64)
        scale = np.maximum(np.linalg.norm(block, axis=1) / LENGTH, np.abs(block).max(1) / LARGEST)
        codes[:, start : start + BLOCK] = np.rint(block / np.where(scale, scale, 1)[:, None])
        scales.append(scale.astype(np.float32).reshape(-1, PANEL))
    by_panel = codes.reshape(len(codes) // PANEL, PANEL, -1, 2).transpose(0, 2, 1, 3)
    return np.ascontiguousarray(by_panel), np.stack(scales, 1)
