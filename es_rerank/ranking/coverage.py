"""Relevance-weighted coverage: a page on which every relevant hit has a representative."""

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.clusters import k_means
from es_rerank.ranking.fusion import best_first, denoised
from es_rerank.ranking.graph import MAX_COMPLETE

_SAMPLED_CLUSTERS = 128


def cover(relevance: Floats, vectors: Floats, picks: int) -> Indices:
    """Greedily maximise the sum, over hits, of relevance times the cosine to the nearest pick.

    relevance (n,), vectors (n, d) -> positions (picks,). In a large window, cluster centroids
    stand in for the hits to be covered, and only the most relevant hits can be picked.
    """
    targets, weights = vectors, relevance
    if len(vectors) > MAX_COMPLETE:
        targets, cluster = k_means(vectors, _SAMPLED_CLUSTERS)
        weights = np.bincount(cluster, relevance, _SAMPLED_CLUSTERS).astype(np.float64)
    candidates = best_first(relevance)[: max(picks, MAX_COMPLETE)]
    # How much closer each candidate would bring each target than the picks so far.
    gains = np.maximum(vectors[candidates] @ targets.T, 0)
    is_taken = np.zeros(len(candidates), dtype=np.bool_)
    order = np.empty(picks, dtype=np.intp)
    for step in range(picks):
        choice = np.where(is_taken, -1, denoised(gains @ weights)).argmax()
        order[step], is_taken[choice] = candidates[choice], True
        gains -= gains[choice].copy()
        np.maximum(gains, 0, out=gains)
    return order
