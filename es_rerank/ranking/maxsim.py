"""Late interaction on one-bit token vectors.

A token vector is cut to the signs of its d dimensions. The cosine of two such vectors is
1 - 2 * hamming / d, so matching needs only XOR and a population count, and is exact.
"""

from typing import Any

import numkong
import numpy as np
from numpy.typing import NDArray

from es_rerank.ranking.arrays import Bits, Floats, Indices


def sign_bits(tokens: NDArray[np.floating[Any]]) -> Bits:
    """(t, d) -> (t, b)"""
    return np.packbits(tokens > 0, axis=1)


def maxsim(query: Bits, weights: Floats, tokens: Bits, starts: Indices, dimensions: int) -> Floats:
    """The weighted mean, over query tokens, of the best cosine in each document.

    query (q, b), weights (q,). tokens (t, b) holds all documents end to end; document i begins
    at starts[i] and has at least one token. Returns (n,).
    """
    # A row for each query token, so that each minimum is over neighbours in memory.
    distances = numkong.hammings_packed(query, numkong.hammings_pack(tokens, dtype="uint1"))
    nearest = np.minimum.reduceat(np.asarray(distances), starts, axis=1)
    return np.asarray(1 - 2 * (weights @ nearest) / (weights.sum() * dimensions))
