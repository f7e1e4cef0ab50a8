"""Fusing what a hit's text says with what its picture shows."""

import numpy as np

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import softmax, z_scores


def attention(evidence: Floats, informativeness: Floats, temperature: float) -> Floats:
    """(n, sides) weights that sum to 1 for each hit. Both arguments have that shape.

    A side gets more attention the better it matches this query, and the more it says of this hit.
    """
    return softmax(evidence / temperature + np.log(informativeness + 1e-9), 1)


def fuse(text: Floats, pictures: Floats, weights: Floats) -> Floats:
    """(n,) from each side's z-scores and the pictures' share (n,), which is 0 where there is none.

    Having a picture is worth nothing in itself, or lacking one would be a penalty.
    """
    changes, has_picture = weights * (pictures - text), weights > 0
    return text + changes - has_picture * changes[has_picture].mean() if has_picture.any() else text


def picture_scores(vectors: Floats, query: Floats) -> Floats:
    """(n,) z-scores among the hits that have a picture. The others have a row of zeros."""
    scores, has_picture = np.zeros(len(vectors)), vectors.any(axis=1)
    if has_picture.any():
        scores[has_picture] = z_scores(vectors[has_picture] @ query)
    return scores


def distinctness(vectors: Floats) -> Floats:
    """(n,) from 0 to 1. A placeholder that many hits share says little of any of them."""
    _, groups, counts = np.unique(
        vectors[:, :16].round(4), axis=0, return_inverse=True, return_counts=True
    )
    return np.asarray(1 - (counts[groups] - 1) / max(len(vectors) - 1, 1)) ** 4
