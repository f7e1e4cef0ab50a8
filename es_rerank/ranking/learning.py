"""A linear ranker that learns from a teacher's scores, from labels, or from both.

Either loss is the cross-entropy between the ranker's softmax over a window and a target share for
each hit (ListNet, Cao et al., 2007). Their mix is convex, so Newton's method finds its minimum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import softmax

TEMPERATURE = 0.7
"""Of the teacher's scores, and of the ranker's, which thus come out on the same scale."""

_RIDGE = 1e-4
_ROUNDS = 50


class Example(NamedTuple):
    features: Floats
    """(n, f)"""
    target: Floats
    """(n,) shares that sum to 1."""


def pseudo_labelled(features: Floats, teacher_scores: Floats) -> Example:
    return Example(features, softmax(teacher_scores, TEMPERATURE))


def labelled(features: Floats, gains: Floats) -> Example | None:
    """None if no hit is relevant, as nothing can be learnt then."""
    return Example(features, gains / gains.sum()) if gains.sum() > 0 else None


def fit(pseudo: Sequence[Example], real: Sequence[Example], alpha: float) -> Floats:
    """(f,) weights for alpha * the mean pseudo-label loss + (1 - alpha) * the mean labelled one."""
    parts = ((pseudo, alpha if real else 1), (real, 1 - alpha if pseudo else 1))
    weighted = [(each, share / len(group)) for group, share in parts if share for each in group]
    # On one scale, so that the ridge is fair to each feature.
    scales = np.maximum(np.mean([each.features.std(axis=0) for each, _ in weighted], axis=0), 1e-12)
    weighted = [(Example(each.features / scales, each.target), share) for each, share in weighted]
    weights = np.zeros(len(scales))
    loss, gradient, curvature = _measure(weighted, weights)
    for _ in range(_ROUNDS):
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 1e-10:
            break
        while (measured := _measure(weighted, weights - step))[
            0
        ] > loss and step @ gradient > 1e-12:
            step /= 2
        weights, (loss, gradient, curvature) = weights - step, measured
    return np.asarray(weights / scales * TEMPERATURE)


def _measure(
    weighted: list[tuple[Example, float]], weights: Floats
) -> tuple[float, Floats, Floats]:
    """The loss, with its first and second derivatives."""
    loss, gradient = _RIDGE * weights @ weights / 2, _RIDGE * weights
    curvature = _RIDGE * np.eye(len(weights))
    for (features, target), share in weighted:
        predicted = softmax(features @ weights, 1)
        spread = features - predicted @ features
        loss -= share * target @ np.log(predicted + 1e-300)
        gradient = gradient + share * (predicted - target) @ features
        curvature += share * (spread.T * predicted) @ spread
    return float(loss), gradient, curvature
