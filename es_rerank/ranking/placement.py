"""Turning stage scores into an order whose scores look like the engine's.

Hits are reordered in groups. A group's hits trade places among themselves, and their scores are
mapped linearly onto the range that the engine gave that group. So scores stay non-negative and
never rise down the list, also at the edge of the window, whatever the engine's scale.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import best_first, denoised


@dataclass(frozen=True, slots=True)
class Ranking:
    order: Indices
    """(n,) the engine's position of the hit at each rank."""
    scores: Floats
    """(n,) the score at each rank."""
    stages: tuple[str, ...]
    parts: Floats
    """(n, stages) each stage's part in the score at each rank; NaN for a hit that was held."""


def place(
    engine_scores: Floats, stages: tuple[str, ...], groups: Iterable[tuple[Indices, Floats]]
) -> Ranking:
    """Reorder each group of (positions, stage parts). Hits in no group hold their place.

    engine_scores must not rise. Groups come top down and do not interleave.
    """
    order = np.arange(len(engine_scores))
    scores = engine_scores.copy()
    parts = np.full((len(scores), len(stages)), np.nan)
    for positions, group_parts in groups:
        first, last = positions[0], positions[-1]
        totals = denoised(group_parts.sum(axis=1))
        ranked = best_first(totals)
        high, low = scores[first], scores[last]
        if high == low:
            # The engine saw a tie. Make room above it, so that the scores show the new order.
            high = min(low * 1.1 or 1.0, scores[first - 1] if first else np.inf)
        spread = np.ptp(totals)
        scale = (high - low) / spread if spread else 0.0
        order[positions] = positions[ranked]
        parts[positions] = group_parts[ranked] * scale
        if spread:
            # Hits held between the group's hits get scores between their neighbours'.
            fitted = np.minimum(low + (totals[ranked] - totals.min()) * scale, high)
            scores[first : last + 1] = np.interp(np.arange(first, last + 1), positions, fitted)
    return Ranking(order, scores, stages, parts)
