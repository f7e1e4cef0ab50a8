"""Running a pipeline on one search's hits, off the event loop and under its deadline."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

import numpy as np

from es_rerank.models.embedder import Embedder
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.pipelines import Pipeline, stage_labels
from es_rerank.pipeline.vectors import Packed, VectorSupply
from es_rerank.pipeline.window import Window
from es_rerank.protocol.outcome import degraded, skipped
from es_rerank.protocol.query_text import QueryText
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.placement import Ranking, place
from es_rerank.ranking.vectors import TextVectors
from es_rerank.storage.vectors import VectorStore

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Waiting for cold documents stops early by this share of the deadline, to leave time to rank.
_RANKING_SHARE = 0.1
# Ranking what is at hand takes a moment, and is worth a small overrun.
_GRACE_SECONDS = 0.025


@dataclass(frozen=True, slots=True)
class Job:
    """A search that the engine has yet to answer."""

    pipeline: Pipeline
    query: QueryText
    query_vectors: asyncio.Future[TextVectors] | None

    def abandon(self) -> None:
        if self.query_vectors:
            self.query_vectors.cancel()


@dataclass(frozen=True, slots=True)
class Result:
    ranking: Ranking
    scored: int
    cold: int
    """Hits that held their place because their vectors were not ready in time."""


class Reranker:
    def __init__(self, store: VectorStore, threads: int) -> None:
        self.vectors: VectorSupply | None = None
        """None until the model has loaded."""
        self._store = store
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "rank")

    def use_model(self, embedder: Embedder) -> None:
        self.vectors = VectorSupply(embedder, self._store, self._threads)

    def begin(self, pipeline: Pipeline, query: QueryText) -> Job:
        """Starts to embed the query, so that it is done while the engine searches."""
        if not pipeline.needs_vectors:
            return Job(pipeline, query, None)
        if self.vectors is None:
            raise degraded("model_loading")
        return Job(pipeline, query, self._off_loop(self.vectors.embedder.embed_query, query.text))

    async def rank(self, job: Job, texts: Sequence[str], scores: Floats, seconds: float) -> Result:
        """Raises KeepEngineOrder if the hits should not, or cannot in time, be ranked."""
        loop = asyncio.get_running_loop()
        start = loop.time()
        result = None
        with suppress(TimeoutError):
            async with asyncio.timeout_at(start + seconds + _GRACE_SECONDS):
                if not (job.query_vectors and self.vectors):
                    return await self._off_loop(_rank, job, texts, scores, None, None)
                query = await job.query_vectors
                # With every vector stored, this one trip to a thread is all that a search takes.
                result, packed = await self._off_loop(
                    _rank_stored, self.vectors, job, texts, scores, query
                )
                if result.cold:
                    left = start + seconds * (1 - _RANKING_SHARE) - loop.time()
                    packed = await self.vectors.completed(texts, packed, left)
                    result = await self._off_loop(_rank, job, texts, scores, query, packed)
        if result is None:
            raise degraded("deadline")
        return result

    async def close(self) -> None:
        if self.vectors:
            await self.vectors.backlog.close()
        self._pool.shutdown(cancel_futures=True)

    def _off_loop(self, work: Callable[[*Args], T], *arguments: *Args) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


def _rank_stored(
    vectors: VectorSupply, job: Job, texts: Sequence[str], scores: Floats, query: TextVectors
) -> tuple[Result, Packed]:
    if not vectors.embedder.vocabulary.can_read(job.query.text, texts):
        raise skipped("unsupported_language")
    safeguards.check_hits(job.query, texts)
    packed = vectors.stored(texts)
    return _rank(job, texts, scores, query, packed), packed


def _rank(
    job: Job,
    texts: Sequence[str],
    scores: Floats,
    query: TextVectors | None,
    packed: Packed | None,
) -> Result:
    """Hits without vectors hold their place, and the others are ranked around them."""
    ready = np.array([each is not None for each in packed] if packed else [True] * len(scores))
    groups = []
    for tier in safeguards.tiers(job.query, texts, scores):
        if len(positions := tier[ready[tier]]) > 1:
            vectors = [each for p in positions if (each := packed[p])] if packed else None
            groups.append(
                (positions, job.pipeline.parts(Window(scores[positions], query, vectors)))
            )
    cold = sum(bool(text) for text, is_ready in zip(texts, ready, strict=True) if not is_ready)
    return Result(place(scores, stage_labels(job.pipeline), groups), int(ready.sum()), cold)
