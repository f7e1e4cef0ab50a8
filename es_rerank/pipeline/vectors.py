"""Vectors for a search: from the store where it has them, from the model where time allows."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import Executor

from es_rerank.models.embedder import Embedder
from es_rerank.pipeline.backlog import Backlog
from es_rerank.ranking.vectors import TextVectors
from es_rerank.storage.vectors import StoreError, VectorStore

log = logging.getLogger(__name__)


class VectorSupply:
    def __init__(
        self, embedder: Embedder, store: VectorStore, pool: Executor, threads: int
    ) -> None:
        """`pool` does the short work of a search. Documents get `threads` threads of their own."""
        self.embedder = embedder
        self.backlog = Backlog(self._embed_and_store, threads)
        self._store = store
        self._pool = pool

    def for_query(self, text: str) -> asyncio.Future[TextVectors]:
        """Starts at once, so that it can run while the engine searches."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._pool, self.embedder.embed_query, text)

    async def for_documents(self, texts: Sequence[str], until: float) -> list[bytes | None]:
        """Packed vectors, or None for a text that is empty or not ready by loop time `until`."""
        loop = asyncio.get_running_loop()
        keys, found = await loop.run_in_executor(self._pool, self._look_up, texts)
        cold = {
            key: text for key, text in zip(keys, texts, strict=True) if text and key not in found
        }
        if cold:
            found |= await self.backlog.embed(cold, until - loop.time())
        return [found.get(key) for key in keys]

    def _look_up(self, texts: Sequence[str]) -> tuple[list[bytes], dict[bytes, bytes]]:
        keys = [self.embedder.key(text) for text in texts]
        try:
            return keys, self._store.get(keys)
        except StoreError as error:
            log.warning("Cannot read the vector store: %s", error)
            return keys, {}

    def _embed_and_store(self, key: bytes, text: str) -> bytes:
        packed = self.embedder.embed_document(text).pack()
        try:
            self._store.put([(key, packed)])
        except StoreError as error:
            log.warning("Cannot write to the vector store: %s", error)
        return packed
