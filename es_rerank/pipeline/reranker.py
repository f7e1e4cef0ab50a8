"""Ranking one search's hits under its deadline.

The ranking improves in passes: with the vectors that are stored, with those that could be made
in time, and with the cross-encoder. The last pass to finish is the one served. If the embedder
gives nothing, the hits are ranked by their words.
"""

import asyncio
import struct
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar, TypeVarTuple

import msgspec
from msgspec.structs import replace

from es_rerank.errors import Problem
from es_rerank.models.kinds import Embedder
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.batcher import Ticket
from es_rerank.pipeline.gallery import BLANK, with_pictures
from es_rerank.pipeline.models import Models, reader, warn_once
from es_rerank.pipeline.passes import Result, run_pass, with_index_vectors
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.pipeline.stages import Need
from es_rerank.pipeline.supplies import SMALL_CACHE_SHARE
from es_rerank.pipeline.window import Window
from es_rerank.protocol.outcome import KeepEngineOrder, degraded
from es_rerank.protocol.query_text import QueryText
from es_rerank.ranking.vectors import TextVectors
from es_rerank.storage.recent import ExpiringCache, fingerprints

T = TypeVar("T")
Args = TypeVarTuple("Args")

NO_DEADLINE_SECONDS = 86_400
"""For the library and training, which no search waits behind: every stage takes its time."""

# Waiting stops at this share of the deadline, to leave time for the last pass.
_WAITING_SHARE = 0.85
# A step with another model, or the embedding of cold documents, still to come gets less.
_FIRST_STEP_SHARE = 0.5
# Ranking what is at hand takes a moment, and is worth a small overrun.
_GRACE_SECONDS = 0.025
# Up to this size, a pass over vectors takes about as long as a trip to a thread and back.
_MAX_INLINE_HITS = 200
_MAX_FALLBACKS = 8


class Job(msgspec.Struct, frozen=True):
    """A search that the engine has yet to answer."""

    pipeline: Pipeline
    query: QueryText
    seconds: float
    head_start: tuple[Embedder, Ticket[str, TextVectors]] | None = None
    """The query's vectors, from the model that will probably be used."""

    def abandon(self) -> None:
        if self.head_start:
            self.head_start[1].abandon()


class _Clock(msgspec.Struct, frozen=True):
    start: float
    seconds: float

    def left(self, share: float = _WAITING_SHARE) -> float:
        return self.start + share * self.seconds - asyncio.get_running_loop().time()

    def left_for_essentials(self, share: float) -> float:
        """Even a search with no time gets a moment for what is nearly ready."""
        return max(self.left(share), 0) + _GRACE_SECONDS / 2


class Reranker:
    def __init__(self, models: Models) -> None:
        self.models = models
        self._pool = ThreadPoolExecutor(models.budget.threads, "rank")
        self._rankings = ExpiringCache[Result](
            "rankings", models.budget.memory_bytes * SMALL_CACHE_SHARE, models.budget.cache_seconds
        )
        self._fallbacks = 0

    def begin(self, pipeline: Pipeline, query: QueryText, seconds: float) -> Job:
        """Starts to embed the query, so that it is done while the engine searches."""
        pipeline = pipeline.for_request(query.text, seconds)
        if Need.VECTORS in pipeline.needs and not query.vector:  # noqa: SIM102
            if embedder := self.models.shelf.embedders.loaded_reader_of(query.text):
                ticket = self.models.queries(embedder).request(query.text)
                return Job(pipeline, query, seconds, (embedder, ticket))
        return Job(pipeline, query, seconds)

    async def rank(self, job: Job, window: Window) -> Result:
        """Raises KeepEngineOrder if the hits should not, or cannot in time, be ranked."""
        key = _content_key(job, window)
        if key and (result := self._rankings.get(key)):
            return result
        clock, result = _Clock(asyncio.get_running_loop().time(), job.seconds), None
        with suppress(TimeoutError):
            async with asyncio.timeout(job.seconds + _GRACE_SECONDS):
                try:
                    async for better in self._passes(job, window, clock):
                        result = better
                except KeepEngineOrder as reason:
                    # Reading the words costs more than using vectors, so under load few may.
                    if reason.outcome.status != "degraded" or self._fallbacks >= _MAX_FALLBACKS:
                        raise
                    result = await self._by_words(job, window, reason)
        if result is None:
            raise degraded("deadline")
        if key and result.is_complete:
            self._rankings.put(
                key, replace(result, window=None), result.ranking.parts.nbytes + 48 * len(window)
            )
        return result

    async def aclose(self) -> None:
        await self.models.aclose()
        self._pool.shutdown(cancel_futures=True)

    async def _passes(self, job: Job, window: Window, clock: _Clock) -> AsyncIterator[Result]:
        pipeline, needs = job.pipeline, job.pipeline.needs
        shortfalls: dict[str, str | None] = {}
        if pipeline.picture_field:
            window = replace(window, texts=[text or BLANK for text in window.texts])
            shortfalls["why_no_pictures"] = "cold_pictures"

        async def ranked(query: QueryText | None = None) -> Result:
            return replace(await self._pass(pipeline, window, query), **shortfalls)

        window = await self._with_model(job, window, clock)
        if field := pipeline.value_fields.vector:
            window = await self._run(with_index_vectors, window, field)
        supply = pipeline.embeds_documents and window.embedder
        documents = self.models.documents(supply) if supply else None
        if documents:
            window = await documents.stored(window, clock.left_for_essentials(_FIRST_STEP_SHARE))
        yield (result := await ranked(job.query))

        if documents and result.cold:
            is_first_step = Need.CROSS_ENCODER in needs or pipeline.picture_field
            seconds = clock.left(_FIRST_STEP_SHARE if is_first_step else _WAITING_SHARE)
            window, has_failed = await documents.completed(window, seconds)
            shortfalls["why_cold"] = why = "model_failed" if has_failed else "cold_documents"
            if (result := await ranked()).cold and result.ranked < 2:
                raise degraded(why)
            yield result

        if field := pipeline.picture_field:
            try:
                left = partial(clock.left_for_essentials, _WAITING_SHARE)
                needs_query = pipeline.needs_picture_model
                window, is_whole = await with_pictures(
                    self.models, window, field, needs_query, left
                )
                shortfalls["why_no_pictures"] = None if is_whole else "cold_pictures"
                result = await ranked()
            except (KeepEngineOrder, Problem) as error:
                window, shortfalls["why_no_pictures"] = replace(window, pictures=None), _why(error)
                result = await ranked()
            yield result

        while result.unscored and not shortfalls.get("why_unscored"):
            shortfalls["why_unscored"] = await self._score_pairs(window, result.unscored, clock)
            yield (result := await ranked())

    async def _with_model(self, job: Job, window: Window, clock: _Clock) -> Window:
        """The window with the embedder that can read it, and the query's vectors, as needed."""
        needs, has_index_vectors = job.pipeline.needs, bool(job.pipeline.value_fields.vector)
        if has_index_vectors and job.query.vector:
            window = replace(window, query_vectors=TextVectors.from_vector(job.query.vector))
            needs &= ~Need.VECTORS
        if has_index_vectors and not job.pipeline.compares_with_query:
            needs &= ~Need.VECTORS
        if not needs & (Need.VECTORS | Need.EMBEDDER):
            return window
        # The index's vectors were made by one model, whatever the language.
        sample = ("", ()) if has_index_vectors else (window.query, window.texts)
        embedder = await reader(self.models.shelf.embedders, *sample, clock.left())
        if Need.VECTORS not in needs:
            return replace(window, embedder=embedder)
        if job.head_start and job.head_start[0] is embedder:
            ticket = job.head_start[1]
        else:
            ticket = self.models.queries(embedder).request(window.query)
        if not (made := await ticket.wait(clock.left_for_essentials(_WAITING_SHARE))):
            raise degraded("model_failed") if ticket.has_failed else degraded("model_deadline")
        return replace(window, embedder=embedder, query_vectors=made[window.query])

    async def _score_pairs(self, window: Window, texts: list[str], clock: _Clock) -> str | None:
        """Adds as many scores as it can. If that is not all of them, it says why."""
        readers = self.models.shelf.cross_encoders
        try:
            model = await reader(readers, window.query, window.texts, clock.left())
        except KeepEngineOrder as reason:
            return reason.outcome.reason
        scores, has_failed = await self.models.pairs(model).scores(
            window.query, texts, clock.left()
        )
        window.pairs.known.update(scores)
        if len(scores) == len(texts):
            return None
        return "cross_encoder_failed" if has_failed else "cross_encoder_deadline"

    async def _by_words(self, job: Job, window: Window, reason: KeepEngineOrder) -> Result:
        self._fallbacks += 1
        try:
            result = await self._pass(BUILT_IN["lexical"], window, job.query)
        finally:
            self._fallbacks -= 1
        # Not the exception, whose frames would hold the result, and so the hits, in a cycle.
        problem = reason.__cause__ and str(reason.__cause__)
        return replace(result, why_by_words=reason.outcome.reason, load_problem=problem)

    async def _pass(
        self, pipeline: Pipeline, window: Window, query: QueryText | None = None
    ) -> Result:
        """With the query, it first checks that the hits suit a model."""
        if len(window) > _MAX_INLINE_HITS or pipeline.needs & (Need.WORDS | Need.EMBEDDER):
            return await self._run(_checked_pass, pipeline, window, query)
        return _checked_pass(pipeline, window, query)

    def _run(self, work: Callable[[*Args], T], *arguments: *Args) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


def _checked_pass(pipeline: Pipeline, window: Window, query: QueryText | None) -> Result:
    # Pictures and the index's vectors may well tell of what the text does not.
    if query and pipeline.needs and not (pipeline.value_fields.vector or pipeline.picture_field):
        safeguards.check_hits(query, window.texts)
    return run_pass(pipeline, window)


def _why(error: KeepEngineOrder | Problem) -> str | None:
    if isinstance(error, KeepEngineOrder):
        return error.outcome.reason
    warn_once(str(error))
    return degraded("pictures_unusable").outcome.reason


def _content_key(job: Job, window: Window) -> Hashable | None:
    """All that a ranking depends on. None if that includes fields, or the time of day."""
    if window.fields or job.query.vector:
        return None
    texts = struct.pack(f"{len(window)}q", *fingerprints(window.texts))
    manner = job.pipeline, job.pipeline.learned_versions, window.has_fences, window.wants_verdicts
    return manner, job.query, texts, window.engine_scores.tobytes()
