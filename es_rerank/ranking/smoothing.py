"""Score smoothing over the similarity graph: hits that resemble good hits are probably good."""

import numpy as np

from es_rerank.ranking.arrays import Floats


def smooth(scores: Floats, similarities: Floats, strength: float, temperature: float) -> Floats:
    """Solve r = scores + strength * W r. scores (n,), similarities (n, n) -> (n,).

    W is the row-wise softmax of similarities / temperature with a zero diagonal. Its rows sum
    to 1, so any strength below 1 has exactly one solution.
    """
    if len(scores) < 2:
        return scores
    logits = similarities / temperature
    np.fill_diagonal(logits, -np.inf)
    walk = np.exp(logits - logits.max(axis=1, keepdims=True))
    walk *= strength / walk.sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(len(scores)) - walk, scores).astype(np.float64, copy=False)
