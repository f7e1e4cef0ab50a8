"""Stages that compose the top of the list as a whole, for variety."""

from typing import Literal

import msgspec
import numpy as np

from es_rerank.pipeline.stages.stage import Count, Share, Stage
from es_rerank.pipeline.window import Window
from es_rerank.protocol.values import FieldName
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.clusters import sample_topics
from es_rerank.ranking.coverage import cover
from es_rerank.ranking.fusion import best_first, min_max, rank_discounts
from es_rerank.ranking.mmr import adaptive_lambda, mmr


class _Selection(Stage, frozen=True, kw_only=True):
    """Picks the first `depth` hits. The others follow in the order that they had."""

    depth: Count = 30

    def pick(self, window: Window, scores: Floats, picks: int) -> Indices:
        raise NotImplementedError

    def apply(self, window: Window, scores: Floats) -> Floats:
        picked, ranked = self.pick(window, scores, min(self.depth, len(window))), best_first(scores)
        order = np.concatenate([picked, ranked[~np.isin(ranked, picked)]])
        # The scores change hands. A slight slope keeps equal ones in the new order.
        reordered = np.empty_like(scores)
        reordered[order] = scores[ranked] - 1e-6 * np.arange(len(scores))
        return reordered


class Mmr(_Selection, frozen=True):
    lambda_: Share | Literal["adaptive"] = msgspec.field(name="lambda", default=0.7)
    pictures: FieldName | None = None
    """With this field, hits are alike if their pictures are."""

    def pick(self, window: Window, scores: Floats, picks: int) -> Indices:
        fixed, vectors = self.lambda_, window.vectors
        if self.pictures and window.pictures is not None:
            # Hits without a picture are compared by their text, so that they gain nothing by it.
            lacks_one = ~window.pictures.any(axis=1, keepdims=True)
            vectors = np.hstack([window.pictures, vectors * lacks_one])
        lambda_ = adaptive_lambda(scores, vectors) if fixed == "adaptive" else fixed
        # Relevance is put on the scale of a cosine, so that lambda weighs like against like.
        return mmr(min_max(scores), vectors, lambda_, picks)


class Clusters(_Selection, frozen=True):
    topics: Count = 10
    lambda_: Share = msgspec.field(name="lambda", default=0.5)

    def pick(self, window: Window, scores: Floats, picks: int) -> Indices:
        return sample_topics(
            rank_discounts(scores), window.centred, self.topics, self.lambda_, picks
        )


class Coverage(_Selection, frozen=True):
    def pick(self, window: Window, scores: Floats, picks: int) -> Indices:
        return cover(rank_discounts(scores), window.centred, picks)


AnyListwise = Mmr | Clusters | Coverage
