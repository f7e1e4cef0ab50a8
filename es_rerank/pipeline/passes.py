"""One pass of a pipeline over a window, with whatever the models have given so far."""

import math
from dataclasses import dataclass, replace

import numpy as np

from es_rerank.pipeline import safeguards
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import Choice
from es_rerank.pipeline.window import PairScores, Window
from es_rerank.protocol.outcome import Outcome
from es_rerank.protocol.values import as_timestamp
from es_rerank.ranking.placement import Ranking, place


@dataclass(frozen=True, slots=True)
class Result:
    ranking: Ranking
    choice: str | None
    ranked: int
    cold: int
    """Hits that held their place because their vectors were not ready."""
    unscored: list[str]
    """Texts that the cross-encoder has yet to score, best first."""
    note: str | None
    why_unscored: str = "cross_encoder_deadline"

    def outcome(self, pipeline: str, window: int, note: str | None = None) -> Outcome:
        applied = Outcome("applied", None, pipeline, self.choice, window, note=self.note or note)
        if self.cold:
            return replace(applied, status="degraded", reason="cold_documents", ranked=self.ranked)
        if self.unscored:
            return replace(applied, status="degraded", reason=self.why_unscored)
        return applied


def run_pass(pipeline: Pipeline, window: Window) -> Result:
    """Hits without vectors hold their place, and the others are ranked around them."""
    window = replace(window, pairs=PairScores(window.pairs.known))
    ready = np.array(list(map(bool, window.packed)) if window.packed else [True] * len(window))
    tiers = safeguards.tiers(window.query, window.texts, window.engine_scores)
    groups = [(positions, tier[0]) for tier in tiers if len(positions := tier[ready[tier]]) > 1]
    windows = [window.take(positions, int(above)) for positions, above in groups]
    if windows:
        pipeline = pipeline.for_window(max(windows, key=len), len(window))
    parts = [(at, pipeline.parts(each)) for (at, _), each in zip(groups, windows, strict=True)]

    dates = [window.fields[name] for name in pipeline.value_fields.dates]
    lacking = np.flatnonzero(~ready).tolist() if pipeline.embeds_documents else ()
    return Result(
        place(window.engine_scores, pipeline.labels, parts),
        pipeline.name if isinstance(pipeline, Choice) else None,
        int(ready.sum()),
        sum(bool(window.texts[at]) for at in lacking),
        list(dict.fromkeys(window.pairs.wanted)),
        "no_dates"
        if any(all(map(math.isnan, map(as_timestamp, each))) for each in dates)
        else None,
    )
