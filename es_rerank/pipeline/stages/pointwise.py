"""Stages that judge each hit on its own."""

import time
from typing import Annotated

import msgspec
import numpy as np

from es_rerank.pipeline.stages.stage import Need, Positive, Share, Stage, Weight
from es_rerank.pipeline.window import Window
from es_rerank.protocol.values import FieldName, as_timestamp
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.bm25 import bm25
from es_rerank.ranking.decay import freshness
from es_rerank.ranking.fusion import best_first, z_scores
from es_rerank.ranking.maxsim import maxsim
from es_rerank.ranking.vectors import unpack_tokens

_HOUR, _DAY = 3600, 86_400
_LEAST_READ = 40


class Signal(Stage, frozen=True, kw_only=True):
    """Adds `weight` times the z-score of a signal. Several in a row are a weighted fusion."""

    weight: Weight = 1.0

    def signal(self, window: Window) -> Floats:
        raise NotImplementedError

    def apply(self, window: Window, scores: Floats) -> Floats:
        return scores + self.weight * z_scores(self.signal(window))


class Engine(Signal, frozen=True):
    needs = Need.NOTHING

    def signal(self, window: Window) -> Floats:
        return window.engine_scores


class Bm25(Signal, frozen=True):
    needs = Need.WORDS
    k1: Annotated[float, msgspec.Meta(ge=0, le=100)] = 1.2
    b: Share = 0.75
    smoothing: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 200.0

    def signal(self, window: Window) -> Floats:
        return bm25(window.query, window.terms, self.k1, self.b, self.smoothing)


class Cosine(Signal, frozen=True):
    def signal(self, window: Window) -> Floats:
        assert window.query_vectors
        return window.documents.best_cosines(window.query_vectors.pooled)


class IndexVectors(Cosine, frozen=True):
    """Makes the whole pipeline use the vectors in `field`, so that no document is embedded."""

    field: FieldName


class Maxsim(Signal, frozen=True):
    """Reads only a `share` of the hits, the best so far. The others count as the worst of those."""

    needs = Need.VECTORS | Need.TOKENS
    share: Share = 1.0

    def signal(self, window: Window) -> Floats:
        return self._of_the_best(window, window.engine_scores)

    def apply(self, window: Window, scores: Floats) -> Floats:
        return scores + self.weight * z_scores(self._of_the_best(window, scores))

    def _of_the_best(self, window: Window, scores: Floats) -> Floats:
        query, packed = window.query_vectors, window.packed
        assert query and packed
        if not len(query.tokens):
            # A model server gives no token vectors. This keeps the weights in balance.
            return window.documents.best_cosines(query.pooled)
        best = best_first(scores)[: max(round(self.share * len(window)), _LEAST_READ)]
        size = len(query.pooled)
        tokens, starts = unpack_tokens([packed[at] or b"" for at in best.tolist()], size)
        read = maxsim(query.tokens, query.weights, tokens, starts, size)
        signal = np.full(len(window), read.min())
        signal[best] = read
        return signal


class Sif(Signal, frozen=True):
    needs = Need.EMBEDDER
    a: Positive = 0.01

    def signal(self, window: Window) -> Floats:
        assert window.embedder
        return window.embedder.sif_cosines(window.query, window.texts, self.a)


class Decay(Signal, frozen=True):
    needs = Need.NOTHING
    field: FieldName
    half_life_days: Positive = 30.0

    def signal(self, window: Window) -> Floats:
        # The clock moves in whole hours, so that a search can be repeated.
        now = time.time() // _HOUR * _HOUR
        dates = np.array([as_timestamp(value) for value in window.fields[self.field]])
        return freshness((now - dates) / _DAY, self.half_life_days)

    def apply(self, window: Window, scores: Floats) -> Floats:
        # No z-score: among hits that are all old, being the least old should count for nothing.
        return scores + self.weight * self.signal(window)


AnySignal = Engine | Bm25 | Cosine | IndexVectors | Maxsim | Sif | Decay
