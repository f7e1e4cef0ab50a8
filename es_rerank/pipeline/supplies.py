"""What searches need from the models: each from memory, else from the store, else computed."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from es_rerank import metrics
from es_rerank.breaker import PAUSE_SECONDS
from es_rerank.errors import Problem
from es_rerank.models.kinds import CHARS_PER_TOKEN, CrossEncoder, Embedder, Pair
from es_rerank.pipeline.batcher import Batcher, Ticket, Work
from es_rerank.pipeline.window import Window
from es_rerank.ranking.vectors import TextVectors
from es_rerank.storage.recent import ExpiringCache, RecentVectors, fingerprints
from es_rerank.storage.vectors import VectorStore

MAX_BACKLOG_TOKENS = 4_000_000

# Shares of the memory. Documents' vectors get the most, as a search needs a hundred of them.
_DOCUMENTS_SHARE = 0.85
SMALL_CACHE_SHARE = 0.05
_FILL_ATTEMPTS = 6


@dataclass(frozen=True, slots=True)
class Budget:
    threads: int
    memory_bytes: int = 0
    cache_seconds: float = 0


def _tokens(text: str) -> int:
    return len(text) // CHARS_PER_TOKEN + 2


class QuerySupply:
    def __init__(self, embedder: Embedder, budget: Budget) -> None:
        self.embedder = embedder
        self._cache = ExpiringCache[TextVectors](
            "queries", budget.memory_bytes * SMALL_CACHE_SHARE, budget.cache_seconds
        )
        # Queries that run back to back on one core find the model's weights in its caches.
        lanes = embedder.lanes or max(budget.threads // 2, 1)
        work = Work(
            "queries", embedder.embed_queries, _tokens, self._keep, embedder.batch_tokens, lanes
        )
        self.batcher = Batcher(work, lambda: True)

    def request(self, query: str) -> Ticket[str, TextVectors]:
        cached = self._cache.get(query)
        ticket = self.batcher.submit(() if cached else [query])
        if cached:
            ticket.results[query] = cached
        return ticket

    def _keep(self, query: str, vectors: TextVectors) -> None:
        self._cache.put(query, vectors, sys.getsizeof(query) + vectors.nbytes)


class DocumentSupply:
    def __init__(
        self, embedder: Embedder, store: VectorStore, budget: Budget, is_quiet: Callable[[], bool]
    ) -> None:
        self._embedder = embedder
        self._store = store
        self._recent = RecentVectors(budget.memory_bytes * _DOCUMENTS_SHARE)
        self._readers = ThreadPoolExecutor(2 * budget.threads, "store")
        work = Work[str, bytes](
            embedder.queue,
            self._embed_and_store,
            _tokens,
            self._recent.put,
            embedder.batch_tokens,
            embedder.lanes or budget.threads,
            MAX_BACKLOG_TOKENS,
        )
        self.batcher = Batcher(work, is_quiet)

    async def stored(self, window: Window, seconds: float) -> Window:
        """The window with the vectors that are in memory, or that the store gives in time."""
        window = replace(window, packed=self._recent.get(window.texts))
        if not (gaps := _gaps(window)):
            return window
        found, start = {}, time.perf_counter()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                loop = asyncio.get_running_loop()
                found = await loop.run_in_executor(self._readers, self._read, gaps)
        metrics.stage_seconds("store").observe(time.perf_counter() - start)
        metrics.count_lookups("store", len(found), len(gaps) - len(found))
        for text, packed in found.items():
            self._recent.put(text, packed)
        return _filled(window, found)

    async def completed(self, window: Window, seconds: float) -> tuple[Window, bool]:
        """With as many missing vectors, top down, as the time allows; and whether any failed."""
        ticket = self.batcher.submit(_gaps(window))
        return _filled(window, await ticket.wait(seconds)), ticket.has_failed

    async def missing(self, texts: Sequence[str]) -> list[str]:
        """Of texts that the model cannot tell apart, only one."""
        by_key = {self._embedder.key(text): text for text in texts}
        loop = asyncio.get_running_loop()
        missing = await loop.run_in_executor(self._readers, self._store.missing, list(by_key))
        return [text for key, text in by_key.items() if key in missing]

    async def fill(self, texts: Sequence[str]) -> None:
        """Embeds and stores them in the background. Raises Problem if that keeps failing."""
        for attempt in range(_FILL_ATTEMPTS):
            await asyncio.sleep(attempt * PAUSE_SECONDS / 2)
            made = await self.batcher.submit(texts, is_background=True).wait(None)
            if not (texts := [text for text in texts if text not in made]):
                return
        raise Problem(self.batcher.breaker.cause)

    async def aclose(self) -> None:
        await self.batcher.aclose()
        self._readers.shutdown(cancel_futures=True)

    def _read(self, texts: list[str]) -> dict[str, bytes]:
        keys = [self._embedder.key(text) for text in texts]
        found = self._store.get(keys)
        return {text: found[key] for text, key in zip(texts, keys, strict=True) if key in found}

    def _embed_and_store(self, texts: Sequence[str]) -> list[bytes | None]:
        # Another worker, or `warm`, may have got there while these were waiting.
        keys = [self._embedder.key(text) for text in texts]
        found = self._store.get(keys)
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in found}:
            made = zip(new, self._embedder.embed_documents([*new.values()]), strict=True)
            self._store.put(entries := [(key, vectors.pack()) for key, vectors in made if vectors])
            found.update(entries)
        return [found.get(key) for key in keys]


class PairSupply:
    def __init__(self, model: CrossEncoder, budget: Budget) -> None:
        self._cache = ExpiringCache[float](
            "pairs", budget.memory_bytes * SMALL_CACHE_SHARE, budget.cache_seconds
        )
        lanes = model.lanes or budget.threads
        work = Work("pairs", model.score, _pair_tokens, self._keep, model.batch_tokens, lanes)
        self.batcher = Batcher(work, lambda: True)

    async def scores(
        self, query: str, texts: Sequence[str], seconds: float
    ) -> tuple[dict[str, float], bool]:
        """As many as the time allows, top down; and whether any failed."""
        cached = {text: self._cache.get(tuple(fingerprints([query, text]))) for text in texts}
        scores = {text: score for text, score in cached.items() if score is not None}
        ticket = self.batcher.submit((query, text) for text in texts if text not in scores)
        scores |= {text: score for (_, text), score in (await ticket.wait(seconds)).items()}
        return scores, ticket.has_failed

    def _keep(self, pair: Pair, score: float) -> None:
        self._cache.put(tuple(fingerprints(pair)), score, 0)


def _pair_tokens(pair: Pair) -> int:
    return sum(map(_tokens, pair))


def _gaps(window: Window) -> list[str]:
    if all(packed := window.packed or ()):
        return []
    return list(
        {text: None for text, has in zip(window.texts, packed, strict=True) if text and not has}
    )


def _filled(window: Window, found: dict[str, bytes]) -> Window:
    pairs = zip(window.texts, window.packed or (), strict=True)
    return replace(window, packed=[packed or found.get(text) for text, packed in pairs])
