"""A stage whose weights were fitted by `es-rerank train`, and the file that holds them."""

from typing import Annotated

import msgspec
import numpy as np

from es_rerank.pipeline.model_files import ModelFile
from es_rerank.pipeline.stages.pairwise import Feedback, Smooth, TermFeedback
from es_rerank.pipeline.stages.pointwise import Bm25, Cosine, Engine, Maxsim
from es_rerank.pipeline.stages.stage import Need, Stage, stage_parts
from es_rerank.pipeline.window import Window
from es_rerank.ranking.arrays import Floats

Feature = Engine | Cosine | Maxsim | Bm25 | Feedback | TermFeedback | Smooth


class LinearModel(ModelFile, frozen=True, kw_only=True):
    stages: Annotated[tuple[Feature, ...], msgspec.Meta(min_length=1)]
    weights: tuple[Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)], ...]
    """One for each stage's part in the score."""
    had_labels: bool = False

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.stages):
            raise ValueError("there must be one weight for each stage")

    def scores(self, window: Window) -> Floats:
        return np.asarray(stage_parts(self.stages, window) @ np.array(self.weights))


class Learned(Stage, frozen=True):
    needs = Need.VECTORS | Need.TOKENS | Need.WORDS
    file: str

    def __post_init__(self) -> None:
        self.model()

    def model(self) -> LinearModel:
        return LinearModel.serving(self.file)

    def apply(self, window: Window, scores: Floats) -> Floats:
        return scores + self.model().scores(window)
