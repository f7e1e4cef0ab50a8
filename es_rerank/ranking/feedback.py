"""Pseudo-relevance feedback: the best hits say more about the need than the query does."""

import numpy as np

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.terms import TermMatrix
from es_rerank.ranking.vectors import NOISE, lengths


def vector_feedback(vectors: Floats, trust: Floats) -> Floats:
    """(n,) each hit's similarity to the trusted hits' centroid. vectors (n, d), trust (n,).

    What all hits have in common, the query's topic, is taken out first.
    """
    spread = vectors - vectors.sum(axis=0) / len(vectors)
    scales = 1 / np.maximum(lengths(spread), NOISE)
    return np.asarray(scales * (spread @ ((trust * scales) @ spread)))


def term_feedback(terms: TermMatrix, trust: Floats) -> Floats:
    """The same on TF-IDF vectors, which need no model."""
    hits, frequencies = len(trust), terms.document_frequencies()[terms.columns]
    weights = np.log1p(terms.counts) * np.log1p((hits - frequencies + 0.5) / (frequencies + 0.5))
    weights /= np.sqrt(np.bincount(terms.rows, weights**2, hits))[terms.rows]
    centroid = np.bincount(terms.columns, weights * trust[terms.rows])
    return np.bincount(terms.rows, weights * centroid[terms.columns], hits).astype(np.float64)
