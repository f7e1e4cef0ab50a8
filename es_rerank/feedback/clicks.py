"""Clicks as judgments, corrected for the fact that people look less the further down they go.

A hit is taken to be clicked if it is seen, with a chance of 1 / rank ** bias, and is attractive.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from es_rerank.feedback.impressions import Impression
from es_rerank.ranking.arrays import Floats

_BIASES = np.linspace(0, 3, 61)
# What is assumed until hits have been shown at different ranks, and how firmly.
_USUAL_BIAS, _PRIOR_STRENGTH = 1.0, 5.0
# So many imagined looks without a click keep one lucky click from making a hit perfect.
_SMOOTHING = 1.0


class ClickCounts:
    def __init__(self) -> None:
        self.searches = Counter[str]()
        self.id_field: str | None = None
        self._counts: dict[tuple[str, str, int], list[int]] = defaultdict(lambda: [0, 0])

    def add(self, impressions: Iterable[Impression]) -> None:
        for seen in impressions:
            if not (query := " ".join(seen.query.lower().split())):
                continue
            self.searches[query] += 1
            if not seen.has_ids:
                continue
            self.id_field = seen.id_field or self.id_field
            for rank, hit in enumerate(seen.hits, start=1):
                counts = self._counts[query, hit, rank]
                counts[0] += 1
                counts[1] += hit in seen.clicked

    def judgments(self) -> tuple[dict[str, dict[str, float]], float]:
        """Each hit's chance of a click once it is seen, by query; and the bias that was found."""
        if not self._counts:
            return {}, _USUAL_BIAS
        numbers: dict[tuple[str, str], int] = {}
        pairs = np.array([numbers.setdefault(key[:2], len(numbers)) for key in self._counts])
        log_ranks = np.log([key[2] for key in self._counts])
        shown, clicked = np.array(list(self._counts.values())).T
        clicks = np.bincount(pairs, clicked)

        def looks(bias: float) -> Floats:
            return np.bincount(pairs, shown * np.exp(-bias * log_ranks)).astype(np.float64)

        def likelihood(bias: float) -> float:
            """Of where each hit's clicks fell, given how many it had. Its own merit drops out."""
            fit = -bias * clicked @ log_ranks - clicks @ np.log(looks(bias))
            return float(fit - _PRIOR_STRENGTH * (bias - _USUAL_BIAS) ** 2)

        bias = float(max(_BIASES, key=likelihood))
        grades: dict[str, dict[str, float]] = defaultdict(dict)
        rates = np.minimum(clicks / (looks(bias) + _SMOOTHING), 1).tolist()
        for (query, hit), rate in zip(numbers, rates, strict=True):
            grades[query][hit] = rate
        return dict(grades), bias
