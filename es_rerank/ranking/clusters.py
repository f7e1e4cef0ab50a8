"""Topic clustering, and sampling a page from its strata."""

import numpy as np

from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import denoised

_ROUNDS = 10


def k_means(vectors: Floats, count: int) -> tuple[Floats, Indices]:
    """vectors (n, d) of unit length -> centroids (count, d), and each hit's cluster (n,)."""
    import faiss  # Slow to import, and most searches never need it.

    model = faiss.Kmeans(
        vectors.shape[1], count, niter=_ROUNDS, spherical=True, seed=0, min_points_per_centroid=1
    )
    model.train(vectors.astype(np.float32))
    centroids = np.asarray(model.centroids, dtype=np.float64)
    return centroids, (vectors @ centroids.T).argmax(axis=1)


def sample_topics(
    relevance: Floats, vectors: Floats, topics: int, lambda_: float, picks: int
) -> Indices:
    """Pick hits one by one, by lambda * relevance + (1 - lambda) * novelty.

    Topics are due places in proportion to their relevance, as parties are due seats. A hit's
    novelty is its topic's claim to the next place, times its closeness to the topic's centroid.
    """
    centroids, topic = k_means(vectors, min(topics, len(vectors)))
    closeness = (1 + np.einsum("nd,nd->n", vectors, centroids[topic])) / 2
    votes = np.bincount(topic, relevance)
    places = np.zeros(len(votes))
    gain = lambda_ * relevance
    order = np.empty(picks, dtype=np.intp)
    for step in range(picks):
        claims = votes / (2 * places + 1)
        novelty = claims[topic] / claims.max() * closeness
        order[step] = choice = denoised(gain + (1 - lambda_) * novelty).argmax()
        gain[choice] = -np.inf
        places[topic[choice]] += 1
    return order
