"""One pass of a pipeline over a window, with whatever the models have given so far."""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from es_rerank.pipeline import safeguards
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import Choice
from es_rerank.pipeline.stages.stage import stage_parts
from es_rerank.pipeline.window import PairScores, Window
from es_rerank.protocol.outcome import Outcome, skipped
from es_rerank.protocol.values import as_timestamp, as_vector
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.fusion import sigmoid
from es_rerank.ranking.placement import Ranking, place
from es_rerank.ranking.vectors import TextVectors


class Result(msgspec.Struct, frozen=True):
    ranking: Ranking
    choice: str | None
    ranked: int
    cold: int
    """Hits that held their place because their vectors were not ready."""
    unscored: list[str]
    """Texts that the cross-encoder has yet to score, best first."""
    note: str | None
    window: Window | None
    """With all that the models gave, for tuning and training."""
    why_cold: str = "cold_documents"
    why_unscored: str | None = None
    why_no_pictures: str | None = None
    why_by_words: str | None = None
    load_problem: str | None = None
    """If that is because the embedder could not be loaded, the message."""

    @property
    def is_complete(self) -> bool:
        return not (self.cold or self.unscored or self.why_no_pictures or self.why_by_words)

    def outcome(self, pipeline: str, window: int, note: str | None = None) -> Outcome:
        applied = Outcome("applied", None, pipeline, self.choice, window, note=self.note or note)
        if self.is_complete:
            return applied
        partly = replace(applied, status="degraded")
        if self.why_by_words:
            return replace(partly, reason=self.why_by_words, fallback="lexical")
        if self.cold:
            return replace(partly, reason=self.why_cold, ranked=self.ranked)
        return replace(
            partly, reason=self.why_no_pictures or self.why_unscored or "cross_encoder_deadline"
        )


def run_pass(pipeline: Pipeline, window: Window) -> Result:
    """Hits without vectors hold their place, and the others are ranked around them."""
    window = replace(window, pairs=PairScores(window.pairs.known))
    ready = np.array(list(map(bool, window.packed)) if window.packed else [True] * len(window))
    tiers = [np.arange(len(window))]
    if window.has_fences:
        tiers = safeguards.tiers(window.query, window.texts, window.engine_scores)
    groups = [(positions, tier[0]) for tier in tiers if len(positions := tier[ready[tier]]) > 1]
    windows = [window if len(at) == len(window) else window.take(at, int(up)) for at, up in groups]
    if windows:
        pipeline = pipeline.for_window(max(windows, key=len), len(window))
    parts = [
        (at, stage_parts(pipeline.stages, each))
        for (at, _), each in zip(groups, windows, strict=True)
    ]

    scale = window.engine_scores
    if window.wants_verdicts and parts:
        verdicts = _verdicts(pipeline, windows[0], parts[0][1].sum(axis=1))
        scale = np.interp(np.arange(len(window)), parts[0][0], -np.sort(-verdicts))

    dates = [window.fields[name] for name in pipeline.value_fields.dates]
    lacking = np.flatnonzero(~ready).tolist() if pipeline.embeds_documents else ()
    return Result(
        place(scale, pipeline.labels, parts),
        pipeline.name if isinstance(pipeline, Choice) else None,
        int(ready.sum()),
        sum(bool(window.texts[at]) for at in lacking),
        list(dict.fromkeys(window.pairs.wanted)),
        "no_dates"
        if any(all(map(math.isnan, map(as_timestamp, each))) for each in dates)
        else None,
        window,
    )


def _verdicts(pipeline: Pipeline, window: Window, totals: Floats) -> Floats:
    """The range that scores are fitted to. Unlike z-scores, cosines can be held to a threshold."""
    if pipeline.gives_logits:
        return totals
    if window.packed and window.query_vectors:
        return window.documents.best_cosines(window.query_vectors.pooled).clip(0, 1)
    return sigmoid(totals)


def with_index_vectors(window: Window, field: str) -> Window:
    """The window with the vectors in its hits' own field, where they fit the query's."""
    vectors = [as_vector(value) for value in window.fields[field]]
    # If the query has no say, any hit's vector can stand in for it.
    stand_in = next((TextVectors.from_vector(v) for v in vectors if v is not None), None)
    query = window.query_vectors or stand_in
    size = len(query.pooled) if query else 0
    packed = [
        TextVectors.from_vector(vector).pack()
        if vector is not None and len(vector) == size
        else None
        for vector in vectors
    ]
    if not any(packed):
        raise skipped("no_index_vectors")
    return replace(window, packed=packed, query_vectors=query)
