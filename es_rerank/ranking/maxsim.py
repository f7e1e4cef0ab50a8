"""Late interaction on one-bit token vectors.

A token vector is cut to the signs of its d dimensions. The cosine of two such vectors is
1 - 2 * hamming / d, so matching needs only XOR and a population count, and is exact.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_rerank.ranking.arrays import Bits, Floats, Indices


def sign_bits(tokens: NDArray[np.floating[Any]]) -> Bits:
    """(t, d) -> (t, w), padded with zero bits to whole words."""
    count, dimensions = tokens.shape
    signs = np.zeros((count, words_per_token(dimensions) * 64), dtype=np.bool_)
    signs[:, :dimensions] = tokens > 0
    return np.packbits(signs, axis=1).view(np.uint64)


def words_per_token(dimensions: int) -> int:
    return -(-dimensions // 64)


def maxsim(query: Bits, weights: Floats, tokens: Bits, starts: Indices, dimensions: int) -> Floats:
    """The weighted mean, over query tokens, of the best cosine in each document.

    query (q, w), weights (q,). tokens (t, w) holds all documents end to end; document i begins
    at starts[i] and has at least one token. Returns (n,).
    """
    # Word-major layout makes every step a long contiguous loop, and going one query token at a
    # time keeps the temporaries in the CPU's cache.
    by_word = np.ascontiguousarray(tokens.T)
    distances = np.empty((len(query), len(tokens)), dtype=np.uint16)
    for token, row in zip(query, distances, strict=True):
        np.add.reduce(np.bitwise_count(by_word ^ token[:, None]), dtype=np.uint16, out=row)
    nearest = np.minimum.reduceat(distances, starts, axis=1)
    return np.asarray(1 - 2 * (weights @ nearest) / (weights.sum() * dimensions))
