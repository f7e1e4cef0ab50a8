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
from es_rerank.ranking.fusion import z_scores
from es_rerank.ranking.maxsim import maxsim

_HOUR, _DAY = 3600, 86_400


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
    needs = Need.VECTORS | Need.TOKENS

    def signal(self, window: Window) -> Floats:
        query, hits = window.query_vectors, window.documents
        assert query
        if not len(query.tokens):
            # A model server gives no token vectors. This keeps the weights in balance.
            return hits.best_cosines(query.pooled)
        return maxsim(
            query.tokens, query.weights, hits.tokens, hits.token_starts, len(query.pooled)
        )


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
