"""Personalised PageRank on the similarity graph."""

import numpy as np

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.graph import Graph
from es_rerank.ranking.walks import settle


def pagerank(relevance: Floats, graph: Graph, threshold: float, damping: float) -> Floats:
    """relevance (n,) sums to 1, and is where the walker restarts. Returns (n,), summing to 1.

    Edges below the threshold are cut, and each hit's other edges are normalised. An isolated hit
    keeps its own share: were it handed back to all, being unique would count against a hit.
    """
    edges = np.where(graph.similarities >= threshold, graph.similarities, 0.0)
    degrees = edges.sum(axis=1)
    is_isolated = degrees == 0
    walk = edges / np.where(is_isolated, 1, degrees)[:, None]

    def step(shares: Floats) -> Floats:
        return np.asarray(graph.push(walk, shares) + shares * is_isolated)

    return settle((1 - damping) * relevance, step, damping)
