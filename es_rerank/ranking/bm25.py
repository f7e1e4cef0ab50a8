"""BM25, with statistics from the window alone."""

import numpy as np

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.terms import TermMatrix, term_counts

_PRIOR_FREQUENCY = 0.1


def bm25(query: str, terms: TermMatrix, k1: float, b: float, smoothing: float) -> Floats:
    """(n,). `smoothing` adds so many imagined documents, a tenth of which have any given term.

    A window is a small sample, chosen for containing the query's terms. Unsmoothed, a term that
    every hit has would count for nothing, and one that a single hit has for too much.
    """
    hits = len(terms.lengths)
    wanted = np.isin(terms.vocabulary, term_counts(query)[0])[terms.columns]
    rows, counts = terms.rows[wanted], terms.counts[wanted]
    frequencies = terms.document_frequencies()[terms.columns[wanted]]
    rarity = np.log((hits + smoothing + 1) / (frequencies + smoothing * _PRIOR_FREQUENCY + 0.5))
    saturation = k1 * (1 - b + b * terms.lengths[rows] / terms.lengths.mean())
    return np.bincount(rows, rarity * counts / (counts + saturation), hits).astype(np.float64)
