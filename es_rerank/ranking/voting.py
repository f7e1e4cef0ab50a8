"""Aggregating several rankers by their pairwise preferences alone.

The win-rate matrix W holds, for hits i and j, the weighted share of rankers that put i above j,
with a tie counting half. It is never built: sorting gives its product with any vector.
"""

import numpy as np

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import denoised
from es_rerank.ranking.walks import settle


class WinRates:
    def __init__(self, signals: Floats, weights: Floats) -> None:
        """signals (rankers, n), higher is better; weights (rankers,), positive."""
        self.size = signals.shape[1]
        self._levels = [np.unique(denoised(signal), return_inverse=True)[1] for signal in signals]
        self._weights = weights / weights.sum()

    def times(self, values: Floats) -> Floats:
        """W @ values: for each hit, the sum of the values of those that it beats."""
        total = np.zeros(self.size)
        for level, weight in zip(self._levels, self._weights, strict=True):
            at_level = np.bincount(level, values)
            total += weight * (np.cumsum(at_level) - at_level / 2)[level]
        return total


def borda(wins: WinRates) -> Floats:
    """(n,) each hit's mean win rate."""
    return wins.times(np.full(wins.size, 1 / wins.size))


def win_pagerank(wins: WinRates, damping: float) -> Floats:
    """(n,) PageRank in which each hit endorses those that beat it, so strong opponents count."""
    losses = wins.size * (1 - borda(wins))
    start = np.full(wins.size, (1 - damping) / wins.size)
    return settle(start, lambda shares: wins.times(shares / losses), damping)


def reciprocal_rank_fusion(signals: Floats, weights: Floats, k: float) -> Floats:
    """(n,) the weighted sum of 1 / (k + rank). Tied hits share the better rank.

    A ranker gives nothing to a hit whose signal is minus infinity.
    """
    negated = -denoised(signals)
    ranks = np.array([np.searchsorted(np.sort(signal), signal) + 1 for signal in negated])
    return np.asarray(weights @ (np.isfinite(signals) / (k + ranks)))
