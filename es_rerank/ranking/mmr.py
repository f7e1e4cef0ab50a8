"""Maximal marginal relevance (Carbonell and Goldstein, 1998)."""

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import best_first, denoised

_NEAR_DUPLICATE = 0.92
_SEEN_HITS = 20


def mmr(relevance: Floats, vectors: Floats, lambda_: float, picks: int) -> Indices:
    """Pick hits one by one, by lambda * relevance - (1 - lambda) * similarity to those picked.

    relevance (n,), vectors (n, d) -> positions (picks,). Lambda 1 is pure relevance. The most
    relevant hit always comes first, and ties go to the earlier position.
    """
    order = np.empty(picks, dtype=np.intp)
    gain = lambda_ * relevance
    nearest = np.full(len(relevance), -np.inf)
    choice = denoised(relevance).argmax()
    for step in range(picks):
        order[step] = choice
        gain[choice] = -np.inf
        nearest = np.maximum(nearest, vectors @ vectors[choice])
        choice = denoised(gain - (1 - lambda_) * nearest).argmax()
    return order


def redundancy(scores: Floats, vectors: Floats) -> float:
    """The share of the best hits that nearly repeat a better one, from 0 to 1."""
    best = vectors[best_first(scores)[:_SEEN_HITS]]
    return float((np.tril(best @ best.T, -1) >= _NEAR_DUPLICATE).any(axis=1).mean())


def adaptive_lambda(scores: Floats, vectors: Floats) -> float:
    """From 0.9 for a window without repeats down to 0.4 for one that is all repeats."""
    return 0.9 - 0.5 * redundancy(scores, vectors)
