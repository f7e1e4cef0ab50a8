"""What the server, the library and `warm` all open, from the same settings."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from es_rerank.models.cross_encoder import CrossEncoder
from es_rerank.models.embedder import Embedder
from es_rerank.models.shelf import Model, Readers, Shelf, Slot
from es_rerank.pipeline.reranker import Reranker
from es_rerank.settings import Settings
from es_rerank.storage.vectors import VectorStore


def open_store(settings: Settings) -> VectorStore:
    return VectorStore(settings.cache / "vectors.sqlite", settings.store_max_mb * 10**6)


def open_shelf(settings: Settings) -> Shelf:
    embedder = partial(Embedder, cache=settings.cache / "models", max_chunks=settings.max_chunks)
    cross_encoder = partial(CrossEncoder, cache=settings.cache / "models")
    main = partial(
        embedder,
        settings.model,
        pooling=settings.pooling,
        query_prompt=settings.query_prompt,
        document_prompt=settings.document_prompt,
    )
    return Shelf(
        Readers(Slot(main), _optional(embedder, settings.multilingual_model)),
        Readers(
            Slot(partial(cross_encoder, settings.cross_encoder)),
            _optional(cross_encoder, settings.multilingual_cross_encoder),
        ),
    )


@asynccontextmanager
async def open_reranker(settings: Settings) -> AsyncIterator[Reranker]:
    with closing(open_store(settings)) as store:
        reranker = Reranker(
            store, open_shelf(settings), settings.threads, settings.memory_max_mb * 10**6
        )
        try:
            yield reranker
        finally:
            await reranker.close()


def _optional(load: Callable[[str], Model], name: str) -> Slot[Model] | None:
    return Slot(partial(load, name)) if name else None
