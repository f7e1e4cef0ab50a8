"""Documents' vectors: from the store where it has them, from the model where time allows."""

import logging
from collections.abc import Sequence

from es_rerank.models.embedder import Embedder
from es_rerank.pipeline.backlog import Backlog
from es_rerank.storage.vectors import StoreError, VectorStore

Packed = list[bytes | None]
"""For each text, its packed vectors, or None if it is empty or they are not ready."""

log = logging.getLogger(__name__)


class VectorSupply:
    def __init__(self, embedder: Embedder, store: VectorStore, threads: int) -> None:
        self.embedder = embedder
        self.backlog = Backlog(self._embed_and_store, threads)
        self._store = store

    def stored(self, texts: Sequence[str]) -> Packed:
        """Blocks, so is not for the event loop."""
        keys = [self.embedder.key(text) for text in texts]
        try:
            found = self._store.get(keys)
        except StoreError as error:
            log.warning("Cannot read the vector store: %s", error)
            found = {}
        return [found.get(key) for key in keys]

    async def completed(self, texts: Sequence[str], packed: Packed, seconds: float) -> Packed:
        """`packed`, with as many of its gaps filled, top down, as the time allows."""
        gaps = {
            at: self.embedder.key(text) for at, text in enumerate(texts) if text and not packed[at]
        }
        made = await self.backlog.embed({key: texts[at] for at, key in gaps.items()}, seconds)
        return [made.get(gaps[at]) if at in gaps else each for at, each in enumerate(packed)]

    def _embed_and_store(self, key: bytes, text: str) -> bytes:
        packed = self.embedder.embed_document(text).pack()
        try:
            self._store.put([(key, packed)])
        except StoreError as error:
            log.warning("Cannot write to the vector store: %s", error)
        return packed
