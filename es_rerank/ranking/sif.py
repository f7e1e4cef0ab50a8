"""Smooth inverse frequency sentence vectors (Arora, Liang and Ma, 2017)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.vectors import unit


def sif_cosines(
    query: Indices, documents: Sequence[Indices], words: NDArray[np.floating[Any]], a: float
) -> Floats:
    """(n,). Texts are token ids, and words (vocabulary, d) has their vectors.

    A token weighs a / (a + its frequency in the window). The direction that the documents have
    most in common is then removed from every vector.
    """
    counts = np.bincount(np.concatenate(documents), minlength=len(words))
    weights = a / (a + counts / max(counts.sum(), 1))
    vectors = unit(np.array([weights[ids] @ words[ids] for ids in (query, *documents)]))
    common = np.linalg.eigh(vectors[1:].T @ vectors[1:]).eigenvectors[:, -1]
    vectors = unit(vectors - np.outer(vectors @ common, common))
    return np.asarray(vectors[1:] @ vectors[0])
