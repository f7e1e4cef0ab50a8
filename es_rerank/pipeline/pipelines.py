"""A pipeline is a list of stages, with the size of its window and its deadline."""

from functools import lru_cache

import msgspec
import numpy as np

from es_rerank.pipeline.stages import AnyStage, Cosine, Engine, MaxSim, Smooth
from es_rerank.pipeline.window import Window
from es_rerank.protocol.options import DeadlineMs, WindowSize
from es_rerank.ranking.arrays import Floats


class Pipeline(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    stages: tuple[AnyStage, ...]
    window: WindowSize | None = None
    deadline_ms: DeadlineMs | None = None

    @property
    def needs_vectors(self) -> bool:
        return any(stage.needs_vectors for stage in self.stages)

    def parts(self, window: Window) -> Floats:
        """(n, stages): what each stage adds to each hit's score."""
        scores = [np.zeros(len(window.engine_scores))]
        for stage in self.stages:
            scores.append(stage.apply(window, scores[-1]))
        return np.diff(scores, axis=0).T


@lru_cache(maxsize=256)
def stage_labels(pipeline: Pipeline) -> tuple[str, ...]:
    return tuple(stage.describe() for stage in pipeline.stages)


BUILT_IN = {
    "default": Pipeline((Engine(0.25), Cosine(0.4), MaxSim(0.35), Smooth())),
    "off": Pipeline(()),
}
