"""The similarity graph of a window: complete while that is cheap, else nearest neighbours only."""

from dataclasses import dataclass

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.vectors import centred

MAX_COMPLETE = 1000
"""The most hits for which anything builds an n-by-n matrix."""

_NEIGHBOURS = 24
_HASH_BITS = 256
_ROWS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Graph:
    similarities: Floats
    """(n, k) the cosine along each hit's edges; minus infinity from a hit to itself."""
    neighbours: Indices | None = None
    """(n, k) where those edges lead. None if the graph is complete, with k = n."""

    def pull(self, weights: Floats, values: Floats) -> Floats:
        """(n,) for each hit, the sum of its neighbours' values by the weights of its edges."""
        if self.neighbours is None:
            return weights @ values
        return np.asarray(np.einsum("nk,nk->n", weights, values[self.neighbours]))

    def push(self, weights: Floats, values: Floats) -> Floats:
        """(n,) what each hit receives when all send their values along their edges."""
        if self.neighbours is None:
            return values @ weights
        sent = (weights * values[:, None]).ravel()
        return np.bincount(self.neighbours.ravel(), sent, len(values)).astype(np.float64)


def similarity_graph(vectors: Floats) -> Graph:
    """vectors (n, d) of unit length."""
    if len(vectors) > MAX_COMPLETE:
        return _nearest_neighbours(vectors)
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -np.inf)
    return Graph(similarities)


def _nearest_neighbours(vectors: Floats) -> Graph:
    """Locality-sensitive hashes propose neighbours, whose cosines are then computed exactly."""
    import faiss  # Slow to import, and most searches never need it.

    # Hyperplanes through the origin would barely split vectors that share a topic.
    spread = centred(vectors).astype(np.float32)
    index = faiss.IndexLSH(spread.shape[1], _HASH_BITS)
    index.add(spread)
    neighbours = index.search(spread, _NEIGHBOURS + 1)[1].astype(np.intp)
    batches = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(vectors), _ROWS_AT_ONCE)]
    similarities = np.concatenate(
        [np.einsum("nkd,nd->nk", vectors[neighbours[rows]], vectors[rows]) for rows in batches]
    )
    similarities[neighbours == np.arange(len(vectors))[:, None]] = -np.inf
    return Graph(similarities, neighbours)
