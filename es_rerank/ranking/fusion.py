"""Putting signals on one scale, so that they can be added."""

from typing import Literal

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices


def z_scores(values: Floats) -> Floats:
    """(n,) -> (n,) with mean 0 and deviation 1; zeros if the values do not differ."""
    deviations = values - values.sum() / len(values)
    deviation = np.sqrt(deviations @ deviations / len(values))
    # Rounding noise between equal values must not be magnified into a signal.
    if deviation <= 1e-9 * max(np.abs(values).max(), 1e-6):
        return np.zeros_like(values)
    return np.asarray(deviations / deviation)


def min_max(values: Floats) -> Floats:
    """(n,) -> (n,) from 0 to 1."""
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


def normalised(values: Floats, method: Literal["none", "minmax", "l2_norm"]) -> Floats:
    """As Elasticsearch's `linear` retriever has it: scores that are all alike count in full."""
    if method == "none" or not len(values):
        return values
    if method == "minmax":
        return min_max(values) if np.ptp(values) >= 1e-6 else np.ones_like(values)
    return np.asarray(values / (np.linalg.norm(values) or 1))


def sigmoid(values: Floats) -> Floats:
    return np.asarray((1 + np.tanh(values / 2)) / 2)


def softmax(values: Floats, temperature: float) -> Floats:
    """Shares that sum to 1 along the last axis."""
    shares = np.exp((values - values.max(axis=-1, keepdims=True)) / temperature)
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))


def best_first(scores: Floats) -> Indices:
    """Positions by falling score. Ties go to the earlier position."""
    return np.argsort(-denoised(scores), kind="stable")


def rank_discounts(scores: Floats) -> Floats:
    """(n,) each hit's 1 / log2(rank + 1): a measure of relevance that ignores the scores' scale."""
    return np.asarray(1 / np.log2(np.argsort(best_first(scores)) + 2))


def denoised(scores: Floats) -> Floats:
    """Equal documents can differ in the last bits after matrix arithmetic, and must still tie."""
    return scores.round(9)
