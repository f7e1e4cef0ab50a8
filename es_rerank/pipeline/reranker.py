"""Ranking one search's hits, off the event loop and under its deadline.

The ranking improves in passes: with the vectors that are stored, with those that could be made
in time, and with the cross-encoder. The last pass to finish is the one served.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar, TypeVarTuple

from es_rerank.errors import Problem
from es_rerank.models.embedder import Embedder
from es_rerank.models.shelf import Model, Readers, Shelf
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.passes import Result, run_pass
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.stages import Need
from es_rerank.pipeline.vectors import VectorSupply, from_index
from es_rerank.pipeline.window import Window
from es_rerank.protocol.outcome import KeepEngineOrder, degraded, skipped
from es_rerank.protocol.query_text import QueryText
from es_rerank.ranking.vectors import TextVectors
from es_rerank.storage.vectors import VectorStore

T = TypeVar("T")
Args = TypeVarTuple("Args")

# Waiting stops at this share of the deadline, to leave time for the last pass.
_WAITING_SHARE = 0.9
# With a cross-encoder still to come, cold documents get less.
_COLD_SHARE_IN_A_CASCADE = 0.5
# Ranking what is at hand takes a moment, and is worth a small overrun.
_GRACE_SECONDS = 0.025

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Job:
    """A search that the engine has yet to answer."""

    pipeline: Pipeline
    query: QueryText
    seconds: float
    head_start: tuple[Embedder, asyncio.Future[TextVectors]] | None = None
    """The query's vectors, from the model that will probably be used."""

    def abandon(self) -> None:
        if self.head_start:
            self.head_start[1].cancel()


class Reranker:
    def __init__(
        self, store: VectorStore, shelf: Shelf, threads: int, memory_bytes: int = 0
    ) -> None:
        self._shelf = shelf
        self._new_supply = partial(
            VectorSupply, store=store, threads=threads, memory_bytes=memory_bytes
        )
        self._supplies: dict[Embedder, VectorSupply] = {}
        self._pool = ThreadPoolExecutor(threads, "rank")
        self._pair_pool = ThreadPoolExecutor(threads, "cross-encode")

    @property
    def backlog(self) -> int:
        return sum(len(supply.backlog) for supply in self._supplies.values())

    async def load_models(self, pipeline: Pipeline) -> None:
        """Now, instead of at first use. Raises Problem for one that cannot be loaded."""
        if pipeline.needs & (Need.VECTORS | Need.EMBEDDER):
            await self._shelf.embedders.main.loaded()
        if Need.CROSS_ENCODER in pipeline.needs:
            await self._shelf.cross_encoders.main.loaded()

    def begin(self, pipeline: Pipeline, query: QueryText, seconds: float) -> Job:
        """Starts to embed the query, so that it is done while the engine searches."""
        job = Job(pipeline.for_request(query.text, seconds), query, seconds)
        if Need.VECTORS not in job.pipeline.needs or query.vector:
            return job
        if embedder := self._shelf.embedders.loaded_reader_of(query.text):
            return replace(job, head_start=(embedder, self._run(embedder.embed_query, query.text)))
        return job

    async def rank(self, job: Job, window: Window) -> Result:
        """Raises KeepEngineOrder if the hits should not, or cannot in time, be ranked."""
        start, result = asyncio.get_running_loop().time(), None
        with suppress(TimeoutError):
            async with asyncio.timeout_at(start + job.seconds + _GRACE_SECONDS):
                async for better in self._passes(job, window, start):
                    result = better
        if result is None:
            raise degraded("deadline")
        return result

    async def close(self) -> None:
        for supply in self._supplies.values():
            await supply.backlog.close()
        for pool in (self._pool, self._pair_pool):
            pool.shutdown(cancel_futures=True)

    async def _passes(self, job: Job, window: Window, start: float) -> AsyncIterator[Result]:
        def left(share: float = _WAITING_SHARE) -> float:
            return start + share * job.seconds - asyncio.get_running_loop().time()

        pipeline, needs, field = job.pipeline, job.pipeline.needs, job.pipeline.value_fields.vector
        window = await self._with_model(job, window, left())
        if field:
            window = await self._run(from_index, window, field)
        if not (pipeline.embeds_documents and window.embedder):
            yield (result := await self._run(_checked_pass, job, window))
        else:
            supply = self._supply(window.embedder)
            # With every vector stored, this one trip to a thread is all that a search takes.
            result, window = await self._run(_stored_pass, job, window, supply)
            yield result
            if result.cold:
                share = _COLD_SHARE_IN_A_CASCADE if Need.CROSS_ENCODER in needs else _WAITING_SHARE
                window = await supply.completed(window, left(share))
                yield (result := await self._run(run_pass, pipeline, window))

        try:
            while result.unscored and await self._score_pairs(window, result.unscored, left):
                yield (result := await self._run(run_pass, pipeline, window))
        except KeepEngineOrder as reason:
            yield replace(result, why_unscored=reason.outcome.reason or result.why_unscored)

    async def _with_model(self, job: Job, window: Window, seconds: float) -> Window:
        """The window with the embedder that can read it, and the query's vectors, as needed."""
        needs, has_index_vectors = job.pipeline.needs, bool(job.pipeline.value_fields.vector)
        if has_index_vectors and job.query.vector:
            window = replace(window, query_vectors=TextVectors.from_vector(job.query.vector))
            needs &= ~Need.VECTORS
        if not needs & (Need.VECTORS | Need.EMBEDDER):
            return window
        # The index's vectors were made by one model, whatever the language.
        sample = ("", ()) if has_index_vectors else (window.query, window.texts)
        embedder = await _reader(self._shelf.embedders, *sample, seconds)
        if Need.VECTORS not in needs:
            return replace(window, embedder=embedder)
        if job.head_start and job.head_start[0] is embedder:
            embedding = job.head_start[1]
        else:
            embedding = self._run(embedder.embed_query, window.query)
        return replace(window, embedder=embedder, query_vectors=await embedding)

    async def _score_pairs(
        self, window: Window, texts: list[str], left: Callable[[], float]
    ) -> bool:
        """Adds as many scores as the time allows, and says whether there are any."""
        model = await _reader(self._shelf.cross_encoders, window.query, window.texts, left())
        loop = asyncio.get_running_loop()
        scoring = {
            t: loop.run_in_executor(self._pair_pool, model.score, window.query, t) for t in texts
        }
        try:
            await asyncio.wait(scoring.values(), timeout=left())
            scores = {text: score.result() for text, score in scoring.items() if score.done()}
        finally:
            for score in scoring.values():
                score.cancel()
        window.pairs.known.update(scores)
        return bool(scores)

    def _supply(self, embedder: Embedder) -> VectorSupply:
        if embedder not in self._supplies:
            self._supplies[embedder] = self._new_supply(embedder)
        return self._supplies[embedder]

    def _run(self, work: Callable[[*Args], T], *arguments: *Args) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


async def _reader(
    readers: Readers[Model], query: str, texts: Sequence[str], seconds: float
) -> Model:
    try:
        async with asyncio.timeout(seconds):
            model = await readers.reader_of(query, texts)
    except TimeoutError:
        raise degraded("model_loading") from None
    except Problem as problem:
        _warn_once(str(problem))
        raise degraded("model_unavailable") from problem
    if model is None:
        raise skipped("unsupported_language")
    return model


@lru_cache(maxsize=16)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _checked_pass(job: Job, window: Window) -> Result:
    if job.pipeline.needs and not job.pipeline.value_fields.vector:
        safeguards.check_hits(job.query, window.texts)
    return run_pass(job.pipeline, window)


def _stored_pass(job: Job, window: Window, supply: VectorSupply) -> tuple[Result, Window]:
    window = supply.stored(window)
    return _checked_pass(job, window), window
