"""Time decay."""

import numpy as np

from es_rerank.ranking.arrays import Floats


def freshness(ages: Floats, half_life: float) -> Floats:
    """(n,) 1 for new, halving with each half-life. A future date is new; an unknown one gets 0."""
    return np.nan_to_num(0.5 ** (np.maximum(ages, 0) / half_life))
