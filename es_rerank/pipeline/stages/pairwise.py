"""Stages that compare hits with one another: by how alike they are, or by which ranks higher."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from es_rerank.pipeline.stages.pointwise import AnySignal
from es_rerank.pipeline.stages.stage import Damping, Need, Positive, Stage, Weight
from es_rerank.pipeline.window import Window
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.feedback import term_feedback, vector_feedback
from es_rerank.ranking.fusion import softmax, z_scores
from es_rerank.ranking.pagerank import pagerank
from es_rerank.ranking.smoothing import smooth
from es_rerank.ranking.voting import WinRates, borda, reciprocal_rank_fusion, win_pagerank


class Feedback(Stage, frozen=True):
    weight: Weight = 0.3
    temperature: Positive = 0.35

    def apply(self, window: Window, scores: Floats) -> Floats:
        likeness = vector_feedback(window.vectors, softmax(scores, self.temperature))
        return scores + self.weight * z_scores(likeness)


class TermFeedback(Stage, frozen=True):
    needs = Need.WORDS
    weight: Weight = 0.6
    temperature: Positive = 1.0

    def apply(self, window: Window, scores: Floats) -> Floats:
        likeness = term_feedback(window.terms, softmax(scores, self.temperature))
        return scores + self.weight * z_scores(likeness)


class Smooth(Stage, frozen=True):
    strength: Damping = 0.3
    temperature: Positive = 0.05

    def apply(self, window: Window, scores: Floats) -> Floats:
        return smooth(scores, window.graph, self.strength, self.temperature)


class Pagerank(Stage, frozen=True):
    weight: Weight = 1.0
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.6
    damping: Damping = 0.5

    def apply(self, window: Window, scores: Floats) -> Floats:
        shares = pagerank(softmax(z_scores(scores), 1), window.graph, self.threshold, self.damping)
        return scores + self.weight * z_scores(np.log(shares))


class _Election(Stage, frozen=True):
    """Adds the z-score of the verdict of several rankers, whose weights are their votes."""

    needs = Need.NOTHING
    rankers: Annotated[tuple[AnySignal, ...], msgspec.Meta(min_length=1)]
    weight: Weight = 1.0

    def __post_init__(self) -> None:
        if any(ranker.weight <= 0 for ranker in self.rankers):
            raise ValueError("a ranker's weight must be above 0")

    def verdict(self, signals: Floats, votes: Floats) -> Floats:
        raise NotImplementedError

    def apply(self, window: Window, scores: Floats) -> Floats:
        signals = np.array([z_scores(ranker.signal(window)) for ranker in self.rankers])
        votes = np.array([ranker.weight for ranker in self.rankers], dtype=np.float64)
        return scores + self.weight * z_scores(self.verdict(signals, votes))


class Vote(_Election, frozen=True):
    method: Literal["borda", "pagerank"] = "borda"

    def verdict(self, signals: Floats, votes: Floats) -> Floats:
        wins = WinRates(signals, votes)
        return borda(wins) if self.method == "borda" else np.log(win_pagerank(wins, 0.85))


class Rrf(_Election, frozen=True):
    k: Positive = 60.0

    def verdict(self, signals: Floats, votes: Floats) -> Floats:
        return reciprocal_rank_fusion(signals, votes, self.k)


AnyPairwise = Feedback | TermFeedback | Smooth | Pagerank | Vote | Rrf
