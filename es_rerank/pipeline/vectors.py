"""Documents' vectors: from the store, from the model where time allows, or from the index."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from es_rerank.models.embedder import Embedder
from es_rerank.pipeline.backlog import Backlog
from es_rerank.pipeline.window import Window
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.values import as_vector
from es_rerank.ranking.vectors import TextVectors
from es_rerank.storage.recent import RecentVectors
from es_rerank.storage.vectors import StoreError, VectorStore

log = logging.getLogger(__name__)


class VectorSupply:
    def __init__(
        self, embedder: Embedder, store: VectorStore, threads: int, memory_bytes: int
    ) -> None:
        self.embedder = embedder
        self.backlog = Backlog(self._embed_and_store, threads)
        self._store = store
        self._recent = RecentVectors(memory_bytes)

    def stored(self, window: Window) -> Window:
        """The window with the vectors that the store has. Blocks, so is not for the event loop."""
        packed = [self._recent.get(text) for text in window.texts]
        keys = self._keys_of_gaps(window.texts, packed)
        try:
            found = self._store.get([*keys.values()]) if keys else {}
        except StoreError as error:
            log.warning("Cannot read the vector store: %s", error)
            found = {}
        return self._filled(window, packed, keys, found)

    async def completed(self, window: Window, seconds: float) -> Window:
        """The window with as many of its missing vectors, top down, as the time allows."""
        packed = list(window.packed or ())
        keys = self._keys_of_gaps(window.texts, packed)
        made = await self.backlog.embed(
            {key: window.texts[at] for at, key in keys.items()}, seconds
        )
        return self._filled(window, packed, keys, made)

    def _keys_of_gaps(self, texts: Sequence[str], packed: list[bytes | None]) -> dict[int, bytes]:
        return {at: self.embedder.key(t) for at, t in enumerate(texts) if t and not packed[at]}

    def _filled(
        self,
        window: Window,
        packed: list[bytes | None],
        keys: dict[int, bytes],
        found: dict[bytes, bytes],
    ) -> Window:
        for at, key in keys.items():
            if key in found:
                packed[at] = found[key]
                self._recent.put(window.texts[at], found[key])
        return replace(window, packed=packed)

    def _embed_and_store(self, key: bytes, text: str) -> bytes:
        packed = self.embedder.embed_document(text).pack()
        try:
            self._store.put([(key, packed)])
        except StoreError as error:
            log.warning("Cannot write to the vector store: %s", error)
        return packed


def from_index(window: Window, field: str) -> Window:
    """The window with the vectors in its hits' own field, where they fit the query's."""
    assert window.query_vectors
    size = len(window.query_vectors.pooled)
    packed = [
        TextVectors.from_vector(vector).pack()
        if vector is not None and len(vector) == size
        else None
        for vector in map(as_vector, window.fields[field])
    ]
    if not any(packed):
        raise skipped("no_index_vectors")
    return replace(window, packed=packed)
