"""Putting signals on one scale, so that they can be added."""

import numpy as np

from es_rerank.ranking.arrays import Floats


def z_scores(values: Floats) -> Floats:
    """(n,) -> (n,) with mean 0 and deviation 1; zeros if the values do not differ."""
    deviation = values.std()
    # Rounding noise between equal values must not be magnified into a signal.
    if deviation <= 1e-9 * np.abs(values).max():
        return np.zeros_like(values)
    return np.asarray((values - values.mean()) / deviation)
