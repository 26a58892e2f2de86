"""The int8 scheme: balance the channels, rotate them, then round with one scale for each row.

A few channels of a transformer are far larger than the rest, and would use up the whole int8
range. Balancing and rotating even them out, and leave the product of weights and activations as
it was. Neither needs sample text, so a build depends on the weights alone.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frlm_worker.models.inprocess.arrays import Floats

INT8_MAX = 127
MAX_BLOCK = 64
PART_ROWS = 4096  # bounds the working memory for a large vocabulary
LEAST_SHARE = 0.01  # a channel counts as at least this much of the mean, so none divides by zero


def balance(matrices: Sequence[NDArray[Any]], gains: NDArray[Any] | None) -> Floats:
    """For each input channel, a factor to move from the activations to the weights.

    It makes the two sides equally large. A norm's gains stand in for the activations' size.
    """
    energies = [sum(np.square(part).sum(axis=0) for part in _parts(matrix)) for matrix in matrices]
    weights = _shares(np.sqrt(np.mean([_shares(energy) for energy in energies], axis=0)))
    activations = 1 if gains is None else _shares(np.abs(gains.astype(np.float32)))
    return np.sqrt(activations / weights, dtype=np.float32)


def rotation(width: int) -> Floats:
    """The orthogonal (Hadamard) matrix that mixes each block of a row of this width."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(width, MAX_BLOCK):
        matrix = np.kron(matrix, [[1, 1], [1, -1]]) / math.sqrt(2)
    return matrix.astype(np.float32)


def quantise(matrix: NDArray[Any], shifts: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Rounds `[outputs, inputs]` weights. Returns them, and each output's scale."""
    block = rotation(matrix.shape[1])
    rounded, scales = [], []
    for part in _parts(matrix):
        rotated = ((part * shifts).reshape(-1, len(block)) @ block).reshape(part.shape)
        # AVX2 adds the products of neighbouring weights in 16 bits, and saturates. Keeping each
        # pair's sum in range as well rules that out, even against activations of 255.
        pairs = rotated[:, 0::2] + rotated[:, 1::2]
        peaks = np.maximum(np.abs(rotated).max(axis=1), np.abs(pairs).max(axis=1))
        scales.append(np.where(peaks > 0, peaks / INT8_MAX, 1))
        rounded.append(np.rint(rotated / scales[-1][:, None]).astype(np.int8))
    return np.concatenate(rounded), np.concatenate(scales)


def _parts(matrix: NDArray[Any]) -> Iterator[Floats]:
    for start in range(0, len(matrix), PART_ROWS):
        yield matrix[start : start + PART_ROWS].astype(np.float32)


def _shares(sizes: Any) -> Floats:
    shares: Floats = np.maximum(sizes / (sizes.mean() or 1), LEAST_SHARE)
    return shares
