"""The stages of a pipeline. Each is a table in TOML, and its fields are its settings.

A stage takes the scores so far, which start at zero, and returns new ones. What it changes is
its part in a hit's explanation.
"""

import sys
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from es_rerank.pipeline.window import Window
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import z_scores
from es_rerank.ranking.maxsim import maxsim
from es_rerank.ranking.mmr import mmr
from es_rerank.ranking.smoothing import smooth

Weight = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]


class Stage(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag=str.lower):
    needs_vectors: ClassVar[bool] = True

    def apply(self, window: Window, scores: Floats) -> Floats:
        raise NotImplementedError

    def describe(self) -> str:
        settings = msgspec.to_builtins(self)
        name = settings.pop("type")
        return f"{name}({', '.join(f'{key}={value}' for key, value in settings.items())})"


class Engine(Stage, frozen=True):
    """Adds the engine's own score."""

    needs_vectors = False
    weight: Weight = 1.0

    def apply(self, window: Window, scores: Floats) -> Floats:
        return scores + self.weight * z_scores(window.engine_scores)


class Cosine(Stage, frozen=True):
    """Adds the similarity of the query's and the document's pooled vectors."""

    weight: Weight = 1.0

    def apply(self, window: Window, scores: Floats) -> Floats:
        return scores + self.weight * z_scores(window.documents.pooled @ window.query.pooled)


class MaxSim(Stage, frozen=True):
    """Adds how well each query token is matched by some token of the document."""

    weight: Weight = 1.0

    def apply(self, window: Window, scores: Floats) -> Floats:
        query, documents = window.query, window.documents
        matched = maxsim(
            query.tokens, query.weights, documents.tokens, documents.starts, len(query.pooled)
        )
        return scores + self.weight * z_scores(matched)


class Smooth(Stage, frozen=True):
    """Adds a share of the scores of each hit's most similar neighbours."""

    strength: Annotated[float, msgspec.Meta(ge=0, le=0.99)] = 0.3
    temperature: Annotated[float, msgspec.Meta(ge=0.001, le=sys.float_info.max)] = 0.05

    def apply(self, window: Window, scores: Floats) -> Floats:
        return smooth(scores, window.similarities, self.strength, self.temperature)


class Mmr(Stage, frozen=True):
    """Moves hits down that repeat better ones. Lambda 1 changes nothing; lower is more varied."""

    lambda_: Annotated[float, msgspec.Meta(ge=0, le=1)] = msgspec.field(name="lambda", default=0.7)

    def apply(self, window: Window, scores: Floats) -> Floats:
        # Relevance is put on the scale of a cosine, so that lambda weighs like against like.
        relevance = (scores - scores.min()) / (np.ptp(scores) or 1)
        order = mmr(relevance, window.similarities, self.lambda_)
        # The scores change hands. A slight slope keeps equal ones in the order of picking.
        reordered = np.empty_like(scores)
        reordered[order] = np.sort(scores)[::-1] - 1e-6 * np.arange(len(scores))
        return reordered


AnyStage = Engine | Cosine | MaxSim | Smooth | Mmr
