"""Stages that spend costly work on the best hits only."""

from itertools import takewhile

import msgspec
import numpy as np

from es_rerank.pipeline.stages.learned import Learned
from es_rerank.pipeline.stages.listwise import AnyListwise
from es_rerank.pipeline.stages.pairwise import AnyPairwise, Rrf, Vote
from es_rerank.pipeline.stages.pictures import Pictures
from es_rerank.pipeline.stages.pointwise import AnySignal, Engine, Signal
from es_rerank.pipeline.stages.stage import Count, Need, Stage, Weight, run_stages
from es_rerank.pipeline.window import Window
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import best_first


class CrossEncoder(Stage, frozen=True):
    """Moves the `top` hits by `weight` times their logit.

    Logits are not made z-scores, because their spread says how sure the model is.
    """

    needs = Need.CROSS_ENCODER
    weight: Weight = 0.25
    top: Count = 30

    def apply(self, window: Window, scores: Floats) -> Floats:
        best, logits = self.read(window, scores)
        result = scores.copy()
        if len(logits):
            # Hits further down are taken to be as good as the weaker of those that were read.
            result[best[: len(logits)]] += self.weight * (logits - np.percentile(logits, 25))
        return result

    def read(self, window: Window, scores: Floats) -> tuple[Indices, Floats]:
        """The top hits, and the logits of as many of them as there was time for."""
        best = best_first(scores)[: max(self.top - window.hits_above, 0)]
        texts, known = [window.passage(at) for at in best], window.pairs.known
        window.pairs.wanted += [text for text in texts if text not in known]
        return best, np.array([known[text] for text in takewhile(known.__contains__, texts)])


class Logits(CrossEncoder, frozen=True):
    """The cross-encoder's word alone, for a caller who names the model."""

    def apply(self, window: Window, scores: Floats) -> Floats:
        best, logits = self.read(window, scores)
        result = np.full(len(window), min(logits, default=1.0) - 1)
        result[best[: len(logits)]] = logits
        return result


class Prune(Stage, frozen=True):
    """Ranks the `keep` best hits afresh with `stages`. The others follow as they were."""

    needs = Need.NOTHING
    stages: tuple[AnySignal | AnyPairwise | AnyListwise | CrossEncoder, ...]
    keep: Count = 100

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "stages", grounded(self.stages))

    def apply(self, window: Window, scores: Floats) -> Floats:
        best = np.sort(best_first(scores)[: max(self.keep, 2)])
        rescored = run_stages(self.stages, window.take(best))[-1]
        result = scores.copy()
        result[best] = rescored - rescored.min() + scores[best].min() + 1e-6
        return result


AnyStage = AnySignal | AnyPairwise | AnyListwise | CrossEncoder | Prune | Learned | Pictures


def grounded(stages: tuple[AnyStage, ...]) -> tuple[AnyStage, ...]:
    """A first stage that only reshapes scores is given the engine's to start from."""
    is_grounded = not stages or isinstance(stages[0], Signal | Vote | Rrf | CrossEncoder | Learned)
    return stages if is_grounded else (Engine(), *stages)
