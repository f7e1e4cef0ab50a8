"""Maximal marginal relevance."""

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices


def mmr(relevance: Floats, similarities: Floats, lambda_: float) -> Indices:
    """Pick hits one by one, by lambda * relevance - (1 - lambda) * similarity to those picked.

    relevance (n,), similarities (n, n) -> positions (n,). Lambda 1 is pure relevance. The most
    relevant hit always comes first, and ties go to the earlier position.
    """
    order = np.empty(len(relevance), dtype=np.intp)
    gain = lambda_ * relevance
    redundancy = np.full(len(relevance), -np.inf)
    choice = relevance.argmax()
    for step in range(len(relevance)):
        order[step] = choice
        gain[choice] = -np.inf
        redundancy = np.maximum(redundancy, similarities[choice])
        choice = (gain - (1 - lambda_) * redundancy).argmax()
    return order
