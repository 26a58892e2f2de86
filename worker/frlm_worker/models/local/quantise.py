"""The int8 scheme: a rotation that spreads outliers, then one scale for each row.

A few channels of a transformer's activations are far larger than the rest, and would use up the
whole int8 range. Multiplying both sides of a product by the same orthogonal matrix leaves the
product as it was, and shares each outlier among the channels of its block.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

INT8_MAX = 127
MAX_BLOCK = 64


def rotation(width: int) -> Floats:
    """The orthogonal (Hadamard) matrix for each block of a row of this width."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(width, MAX_BLOCK):
        matrix = np.kron(matrix, [[1, 1], [1, -1]]) / math.sqrt(2)
    return matrix.astype(np.float32)


def quantise(weights: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Rotates and rounds `[outputs, inputs]` weights. Returns them, and each output's scale."""
    block = rotation(weights.shape[1])
    rotated = (weights.reshape(-1, len(block)) @ block).reshape(weights.shape)
    # AVX2 adds the products of neighbouring weights in 16 bits, and saturates. Keeping each
    # pair's sum in range as well rules that out, even against activations of 255.
    pairs = rotated[:, 0::2] + rotated[:, 1::2]
    peaks = np.maximum(np.abs(rotated).max(axis=1), np.abs(pairs).max(axis=1))
    scales = np.where(peaks > 0, peaks / INT8_MAX, 1).astype(np.float32)
    return np.rint(rotated / scales[:, None]).astype(np.int8), scales
