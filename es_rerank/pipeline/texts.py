"""Ranking texts that a caller names outright, with no engine's order to fall back on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from es_rerank.pipeline.passes import Result
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.reranker import Reranker
from es_rerank.pipeline.stages.pointwise import Bm25
from es_rerank.pipeline.window import Window
from es_rerank.protocol.documents import MAX_TEXT_CHARS
from es_rerank.protocol.outcome import degraded, skipped
from es_rerank.protocol.query_text import MAX_QUERY_CHARS, QueryText
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import min_max
from es_rerank.ranking.placement import Ranking

_NO_TEXT_LOGIT = -20.0


def window_of_texts(
    query: str,
    texts: Sequence[str],
    scores: Floats | None,
    fields: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Window, Indices]:
    """The texts in the order of their scores, and where each was. BM25 stands in for no scores."""
    query = _readable(query, MAX_QUERY_CHARS)
    readable = [_readable(text, MAX_TEXT_CHARS) for text in texts]
    if scores is None:
        scores = Bm25().signal(Window(query, readable, np.zeros(len(texts))))
    # From 1 to 2: on a scale that is not an engine's, a steep drop is no sign of a boost.
    first = 1 + min_max(scores)
    given = np.argsort(-first, kind="stable")
    return Window(query, readable, first, fields or {}).take(given), given


async def judge(
    reranker: Reranker, pipeline: Pipeline, window: Window, seconds: float
) -> tuple[Ranking, Result]:
    """Scores are a cross-encoder's logits, or else from 0 to 1. Raises KeepEngineOrder."""
    if not pipeline.stages:
        raise skipped("pipeline_off")
    # A hit without text would hold its place, which here is no place of merit.
    has_text = np.array(list(map(bool, window.texts)))
    if not len(readable := np.flatnonzero(has_text)):
        raise skipped("no_document_text")
    # Stages compare hits, so a lone one is compared with itself.
    padded = window.take(np.resize(readable, max(len(readable), 2)))
    job = reranker.begin(pipeline, QueryText(window.query, supplied=True), seconds)
    try:
        result = await reranker.rank(job, replace(padded, has_fences=False, wants_verdicts=True))
    finally:
        job.abandon()
    order, scores = result.ranking.order, result.ranking.scores
    if np.isnan(result.ranking.parts).all():
        raise degraded("cold_documents")
    if result.unscored and pipeline.gives_logits and not np.ptp(scores):
        raise degraded(result.why_unscored or "cross_encoder_deadline")
    real, blank = order < len(readable), np.flatnonzero(~has_text)
    least = min(scores.min(), _NO_TEXT_LOGIT if pipeline.gives_logits else 0)
    order = np.concatenate([readable[order[real]], blank])
    scores = np.pad(scores[real], (0, len(blank)), constant_values=least)
    return Ranking(order, scores, (), np.empty((len(window), 0))), result


def _readable(text: str, longest: int) -> str:
    """Python strings can hold halves of surrogate pairs, which are not text."""
    return text[:longest].encode(errors="replace").decode().strip()
