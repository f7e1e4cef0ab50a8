"""The models of one process, each with its queue and its caches."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from es_rerank.errors import Problem
from es_rerank.models.kinds import CrossEncoder, Embedder
from es_rerank.models.shelf import Model, Readers, Shelf, Slot
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.stages import Need
from es_rerank.pipeline.supplies import Budget, DocumentSupply, PairSupply, QuerySupply
from es_rerank.protocol.outcome import degraded, skipped
from es_rerank.storage.vectors import VectorStore

T = TypeVar("T")

_QUIET_SECONDS = 1.0

log = logging.getLogger(__name__)


class Models:
    def __init__(self, shelf: Shelf, store: VectorStore, budget: Budget) -> None:
        self.shelf = shelf
        self.store = store
        self.budget = budget
        self._queries: dict[Embedder, QuerySupply] = {}
        self._documents: dict[Embedder, DocumentSupply] = {}
        self._pairs: dict[CrossEncoder, PairSupply] = {}
        self._busy_until = 0.0

    async def load(self, pipeline: Pipeline, *, needs_servers: bool = True) -> None:
        """Now, instead of at first use. Raises Problem for one that cannot be loaded."""
        slots: list[Slot[Any]] = []
        if pipeline.needs & (Need.VECTORS | Need.EMBEDDER):
            slots.append(self.shelf.embedders.main)
        if Need.CROSS_ENCODER in pipeline.needs:
            slots.append(self.shelf.cross_encoders.main)
        if pipeline.needs_picture_model:
            slots.append(self.shelf.pictures)
        for slot in slots:
            try:
                await slot.loaded()
            except Problem as problem:
                if needs_servers or not slot.is_remote:
                    raise
                warn_once(str(problem))

    def queries(self, embedder: Embedder) -> QuerySupply:
        self._busy_until = time.monotonic() + _QUIET_SECONDS
        if embedder not in self._queries:
            self._queries[embedder] = QuerySupply(embedder, self.budget)
        return self._queries[embedder]

    def documents(self, embedder: Embedder) -> DocumentSupply:
        if embedder not in self._documents:
            supply = DocumentSupply(embedder, self.store, self.budget, self._is_quiet)
            self._documents[embedder] = supply
        return self._documents[embedder]

    def pairs(self, model: CrossEncoder) -> PairSupply:
        if model not in self._pairs:
            self._pairs[model] = PairSupply(model, self.budget)
        return self._pairs[model]

    async def aclose(self) -> None:
        await asyncio.gather(
            *(supply.batcher.aclose() for supply in self._queries.values()),
            *(supply.batcher.aclose() for supply in self._pairs.values()),
            *(supply.aclose() for supply in self._documents.values()),
        )

    def _is_quiet(self) -> bool:
        return time.monotonic() > self._busy_until


async def reader(
    readers: Readers[Model], query: str, texts: Sequence[str], seconds: float
) -> Model:
    """The model that can read this search. Raises KeepEngineOrder if there is none in time."""
    if (model := await _in_time(readers.reader_of(query, texts), seconds)) is None:
        raise skipped("unsupported_language")
    return model


async def loaded_in_time(slot: Slot[Model], seconds: float) -> Model:
    return await _in_time(slot.loaded(), seconds)


async def _in_time(loading: Awaitable[T], seconds: float) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await loading
    except TimeoutError:
        raise degraded("model_loading") from None
    except Problem as problem:
        warn_once(str(problem))
        raise degraded("model_unavailable") from problem


@lru_cache(maxsize=16)
def warn_once(message: str) -> None:
    log.warning("%s", message)
