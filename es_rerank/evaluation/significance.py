"""Whether a difference between two pipelines could be chance."""

from collections.abc import Sequence

import numpy as np

_ROUNDS = 10_000
_ROUNDS_AT_ONCE = 500


def paired_randomisation_test(differences: Sequence[float]) -> float:
    """Two-sided p: how often random signs on the per-query differences give as large a sum."""
    values, chance = np.array(differences), np.random.default_rng(0)
    observed, as_large = abs(values.sum()) - 1e-12, 0
    for _ in range(_ROUNDS // _ROUNDS_AT_ONCE):
        signs = chance.choice([-1.0, 1.0], size=(_ROUNDS_AT_ONCE, len(values)))
        as_large += int((np.abs(signs @ values) >= observed).sum())
    return (as_large + 1) / (_ROUNDS + 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted for the number of comparisons, any of which could win by luck."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted[np.argsort(order)]]
