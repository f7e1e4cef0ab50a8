"""Measures of one query's ranking, as trec_eval and ndeval define them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from es_rerank.evaluation.inputs import Grades, Subtopics

ALPHA = 0.5


def ndcg(ranked: Sequence[str], grades: Mapping[str, float], k: int) -> float:
    """With linear gain."""
    ideal = _dcg(sorted(grades.values(), reverse=True)[:k])
    return _dcg(grades.get(document, 0) for document in ranked[:k]) / ideal if ideal else 0.0


def average_precision(ranked: Sequence[str], relevant: set[str]) -> float:
    ranks = (rank for rank, document in enumerate(ranked, start=1) if document in relevant)
    return sum(found / rank for found, rank in enumerate(ranks, start=1)) / (len(relevant) or 1)


def reciprocal_rank(ranked: Sequence[str], relevant: set[str]) -> float:
    return next((1 / rank for rank, doc in enumerate(ranked, start=1) if doc in relevant), 0.0)


def recall(ranked: Sequence[str], relevant: set[str], k: int) -> float:
    return len(relevant.intersection(ranked[:k])) / (len(relevant) or 1)


def unjudged_share(ranked: Sequence[str], grades: Grades, k: int) -> float:
    return sum(document not in grades for document in ranked[:k]) / (len(ranked[:k]) or 1)


def alpha_ndcg(ranked: Sequence[str], subtopics: Subtopics, k: int) -> float:
    """A subtopic is worth less each time that it recurs. The ideal list is chosen greedily."""
    remaining, seen = dict(subtopics), Counter[str]()
    ideal: list[str] = []
    while remaining and len(ideal) < k:
        best = max(remaining, key=lambda document: (_novelty(remaining[document], seen), document))
        ideal.append(best)
        seen.update(remaining.pop(best))
    most = _alpha_dcg(ideal, subtopics)
    return _alpha_dcg(ranked[:k], subtopics) / most if most else 0.0


def _alpha_dcg(ranked: Sequence[str], subtopics: Subtopics) -> float:
    gains, seen = [], Counter[str]()
    for document in ranked:
        gains.append(_novelty(subtopics.get(document, ()), seen))
        seen.update(subtopics.get(document, ()))
    return _dcg(gains)


def _novelty(served: Iterable[str], seen: Counter[str]) -> float:
    return sum((1 - ALPHA) ** seen[subtopic] for subtopic in served)


def _dcg(gains: Iterable[float]) -> float:
    return sum(max(gain, 0) / math.log2(rank + 1) for rank, gain in enumerate(gains, start=1))
