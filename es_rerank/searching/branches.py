"""What each compound retriever makes of its children's hits."""

import asyncio
from typing import Self

import numpy as np
from msgspec.structs import replace

from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.stages.listwise import Mmr
from es_rerank.pipeline.texts import judge, window_of_texts
from es_rerank.protocol.body import as_list
from es_rerank.protocol.documents import document_text
from es_rerank.protocol.errors import bad_request
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, degraded
from es_rerank.protocol.retrievers import (
    Compound,
    Diversify,
    Fusion,
    Linear,
    Retriever,
    Rrf,
    TextSimilarity,
)
from es_rerank.protocol.tree_page import Found
from es_rerank.protocol.values import as_vector
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import best_first, normalised
from es_rerank.ranking.mmr import mmr
from es_rerank.ranking.voting import reciprocal_rank_fusion
from es_rerank.searching.admission import Seat
from es_rerank.searching.reranking import Request, Reranking, never_fatal
from es_rerank.storage.served import ServedOrder

# A caller who names a reranker expects it to run, as the engine would have waited for it.
EXPLICIT_DEADLINE_MS = 2000


class Branches:
    """For one request. Each model's order is remembered, so that later pages continue it."""

    def __init__(self, reranking: Reranking, request: Request, key: bytes, is_first: bool) -> None:
        self.found: dict[int, list[Found]] = {}
        """Each leaf's hits, by the id of its retriever."""
        self.has_cut = False
        """Whether a `min_score` has had its say."""
        self._request = request
        self._reranking, self._key, self._is_first = (
            reranking,
            key + request.name.encode(),
            is_first,
        )
        self._seconds = request.deadline_seconds
        if request.options.deadline_ms is None:
            self._seconds = max(self._seconds, EXPLICIT_DEADLINE_MS / 1000)
        self._ends_at: float | None = None
        self._seat: Seat | None = None
        self._outcomes: list[Outcome] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._is_first:
            self._reranking.orders.stop_expecting(self._key)
        if self._seat:
            self._reranking.admission.give_back(self._seat, was_answered=error is None)

    def begin(self, hits: int) -> None:
        self._seat = self._reranking.admission.admit(hits, self._seconds)
        if self._is_first:
            self._reranking.orders.expect(self._key, self._seconds + 1)

    def outcome(self, root: Compound) -> Outcome:
        """That of the worst of the models' steps."""
        worst = max(self._outcomes, key=lambda each: each.status != "applied", default=None)
        return replace(
            worst or Outcome("applied"), window=root.rank_window_size, retriever=root.kind
        )

    async def hits_of(self, retriever: Retriever) -> list[Found]:
        if not isinstance(retriever, Compound):
            return self.found[id(retriever)]
        window = retriever.rank_window_size
        lists = [(await self.hits_of(child))[:window] for child in retriever.children]
        if not any(lists):
            return []
        if isinstance(retriever, TextSimilarity):
            return await self._reranked(retriever, lists[0])
        if isinstance(retriever, Diversify):
            hits = await self._diversified(retriever, lists[0])
        else:
            assert isinstance(retriever, Fusion)
            hits = _fused(retriever, lists)[:window]
        return [hit for hit in hits if self._passes(retriever, hit.score or 0)]

    def _passes(self, retriever: Retriever, score: float) -> bool:
        self.has_cut |= retriever.min_score is not None
        return retriever.min_score is None or bool(
            np.float32(score) >= np.float32(retriever.min_score)
        )

    async def _reranked(self, reranker: TextSimilarity, hits: list[Found]) -> list[Found]:
        settings, request = self._reranking.settings, self._request
        name, pipeline = request.name, request.pipeline
        if reranker.inference_id is not None:
            name, pipeline = settings.scorer_named(reranker.inference_id)
        if not pipeline.stages:
            return hits
        judged = await self._judged(name, pipeline, reranker.inference_text, reranker.field, hits)
        if judged is None:
            return hits
        is_whole = self._outcomes[-1].status == "applied"
        return [
            # Elasticsearch's formula, which makes any score positive.
            hits[at].rescored(max(score, 0) + np.exp(min(score, 0)), f"{name} gave {score:.6g}")
            for at, score in zip(*judged, strict=True)
            if not is_whole or self._passes(reranker, score)
        ]

    async def _diversified(self, diversify: Diversify, hits: list[Found]) -> list[Found]:
        """It only removes hits. A field of text is embedded here."""
        size = diversify.size or min(10, diversify.rank_window_size)
        values = [hit.value(diversify.field) for hit in hits]
        if any(isinstance(each, str) for value in values for each in as_list(value)):
            pipeline = Pipeline((Mmr(lambda_=diversify.lambda_, depth=size),))
            judged = await self._judged("mmr", pipeline, "", diversify.field, hits)
            kept: list[int] = (judged[0].tolist() if judged else [*range(len(hits))])[:size]
        else:
            kept = await asyncio.to_thread(_varied, diversify, list(map(as_vector, values)), size)
        return [hits[at] for at in sorted(kept)]

    async def _judged(
        self, name: str, pipeline: Pipeline, query: str, field: str, hits: list[Found]
    ) -> tuple[Indices, Floats] | None:
        """The order and the scores, or None if the hits must stay as they are."""
        orders, key = self._reranking.orders, self._key + b"/%d" % len(self._outcomes)
        identities = [hit.identity for hit in hits]
        first = np.array([hit.score or 0 for hit in hits], np.float64)
        served = ranking = None
        if not self._is_first:
            await orders.recall(self._key, self._seconds + 1)
            served = await orders.recall(key)
            ranking = served.applied_to(identities, first) if served and served.ranking else None
        if not served or (served.ranking and not ranking):
            served = await self._judged_afresh(name, pipeline, query, field, hits, first)
            orders.remember(key, served)
            ranking = served.ranking
        self._outcomes.append(served.outcome)
        if not (ranking and served.ranking):
            return None
        scores = served.ranking.scores
        return ranking.order, scores[np.minimum(np.arange(len(hits)), len(scores) - 1)]

    async def _judged_afresh(
        self,
        name: str,
        pipeline: Pipeline,
        query: str,
        field: str,
        hits: list[Found],
        first: Floats,
    ) -> ServedOrder:
        now = asyncio.get_running_loop().time()
        self._ends_at = self._ends_at or now + self._seconds
        texts = [document_text({field: list(map(str, as_list(h.value(field))))}) for h in hits]
        fields = {each: [hit.value(each) for hit in hits] for each in pipeline.value_fields.names}
        # A child that sorts has an order, but no scores that fall along it.
        falling = first if (first[:-1] >= first[1:]).all() else np.zeros(len(hits))
        try:
            with never_fatal():
                if not self._seat:
                    raise degraded("overloaded")
                window, _ = window_of_texts(query, texts, falling, fields)
                seconds = max(self._ends_at - now, 0)
                ranking, result = await judge(self._reranking.reranker, pipeline, window, seconds)
        except KeepEngineOrder as reason:
            return ServedOrder(replace(reason.outcome, status="degraded"))
        identities = [hit.identity for hit in hits]
        return ServedOrder.of(result.outcome(name, len(hits)), ranking, identities, first)


def _fused(fusion: Fusion, lists: list[list[Found]]) -> list[Found]:
    """Ties go to the hit that an earlier child put higher."""
    union: dict[str, Found] = {}
    for hits in lists:
        for hit in hits:
            union.setdefault(hit.identity, hit)
    columns = {identity: at for at, identity in enumerate(union)}
    # A row for each child, with minus infinity for the hits that it lacks.
    signals = np.full((len(lists), len(union)), -np.inf)
    for row, (member, hits) in enumerate(zip(fusion.retrievers, lists, strict=True)):
        if isinstance(fusion, Rrf):
            values = -np.arange(len(hits), dtype=np.float64)
        else:
            assert isinstance(fusion, Linear)
            method = member.normalizer or fusion.normalizer or "none"
            values = normalised(np.array([hit.score or 0 for hit in hits], np.float64), method)
        signals[row, [columns[hit.identity] for hit in hits]] = values
    weights = np.array([member.weight for member in fusion.retrievers])
    if isinstance(fusion, Rrf):
        scores = reciprocal_rank_fusion(signals, weights, fusion.rank_constant)
    else:
        scores = weights @ np.where(np.isfinite(signals), signals, 0)
    found = list(union.values())
    return [found[at].rescored(scores[at], fusion.kind) for at in best_first(scores)]


def _varied(diversify: Diversify, vectors: list[Floats | None], size: int) -> list[int]:
    """By inner products. Hits without a vector are left out."""
    if not (usable := [at for at, vector in enumerate(vectors) if vector is not None]):
        return []
    rows = [vector for vector in vectors if vector is not None]
    query = np.array(diversify.query_vector or np.zeros(len(rows[0])))
    if any(len(row) != len(query) for row in rows):
        raise bad_request(f"[diversify] the vectors of [{diversify.field}] differ in length")
    matrix = np.array(rows)
    picked = mmr(matrix @ query, matrix, diversify.lambda_, min(size, len(rows)))
    return [usable[at] for at in picked]
