"""A matrix of weights, [outputs, inputs], as the codes and scales that `anaume.bundle.program` describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anaume.bundle.program import BLOCK, LENGTH, PANEL


def round_matrix(weight: NDArray[np.float32], largest: int) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    """Rounds it to 16 bits, with no code beyond `largest`."""
    codes, scales = np.empty(weight.shape, np.int16), []
    for start in range(0, weight.shape[1], BLOCK):
        block = weight[:, start : start + BLOCK].astype(np.float64)
        scales.append(scale := np.maximum(np.linalg.norm(block, axis=1) / LENGTH, np.abs(block).max(1) / largest))
        codes[:, start : start + BLOCK] = np.rint(block / np.where(scale, scale, 1)[:, None])
    return _in_panels(codes), _in_panels(np.stack(scales, 1).astype(np.float32))[..., 0]


def pack_int8(codes: NDArray[np.int8], scales: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """It is already rounded, with one scale for each output."""
    by_block = np.repeat(scales[:, None], -(-codes.shape[1] // BLOCK), 1)
    return _in_panels(codes).view(np.uint8) ^ np.uint8(128), _in_panels(by_block)[..., 0]


def _in_panels(matrix: NDArray[Any]) -> NDArray[Any]:
    in_word = 4 // matrix.itemsize
    matrix = np.pad(matrix, [(0, -matrix.shape[0] % PANEL), (0, -matrix.shape[1] % in_word)])
    return np.ascontiguousarray(matrix.reshape(len(matrix) // PANEL, PANEL, -1, in_word).transpose(0, 2, 1, 3))
