"""What the server, the library and the commands all open, from the same settings."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from es_rerank.models.cross_encoder import LocalCrossEncoder
from es_rerank.models.embedder import LocalEmbedder
from es_rerank.models.kinds import CrossEncoder, Embedder
from es_rerank.models.picture_encoder import PictureEncoder
from es_rerank.models.picture_sources import PictureSources
from es_rerank.models.remote import ModelServer, RemoteCrossEncoder, RemoteEmbedder
from es_rerank.models.shelf import Model, Readers, Shelf, Slot
from es_rerank.pipeline.models import Models
from es_rerank.pipeline.reranker import Reranker
from es_rerank.pipeline.supplies import Budget
from es_rerank.settings import Settings
from es_rerank.storage.ledger import Ledger
from es_rerank.storage.sqlite import SqliteLedger, SqliteVectors
from es_rerank.storage.vectors import ForgivingStore, VectorStore


def open_store(settings: Settings) -> VectorStore:
    max_bytes = settings.store_max_mb * 10**6
    if settings.redis:
        from es_rerank.storage.redis import RedisVectors  # Slow to import.

        return RedisVectors(settings.redis, max_bytes)
    return SqliteVectors(settings.cache / "vectors.sqlite", max_bytes)


def open_ledger(settings: Settings, workers_folder: Path | None) -> Ledger | None:
    """None for a process that works alone."""
    if settings.redis:
        from es_rerank.storage.redis import RedisLedger

        return RedisLedger(settings.redis)
    return SqliteLedger(workers_folder / "orders.sqlite") if workers_folder else None


@asynccontextmanager
async def open_reranker(settings: Settings) -> AsyncIterator[Reranker]:
    """For searches, which go on without a store that fails."""
    # The embedder stays on the CPU, as queries are too short to gain from a GPU.
    shelf = Shelf(_embedders(settings, "cpu"), _cross_encoders(settings), _pictures(settings))
    budget = Budget(settings.threads, settings.memory_max_mb * 10**6, settings.cache_seconds)
    with closing(ForgivingStore(open_store(settings))) as store:
        async with aclosing(Reranker(Models(shelf, store, budget))) as reranker:
            yield reranker


@asynccontextmanager
async def open_models(settings: Settings) -> AsyncIterator[Models]:
    """For commands, to which a store that fails is an error."""
    shelf = Shelf(
        _embedders(settings, settings.device), _cross_encoders(settings), _pictures(settings)
    )
    with closing(open_store(settings)) as store:
        async with aclosing(Models(shelf, store, Budget(settings.threads))) as models:
            yield models


def _embedders(settings: Settings, device: str) -> Readers[Embedder]:
    if settings.model_url:
        server = ModelServer(settings.model_url, settings.model, settings.model_key)
        prompts = settings.query_prompt or "", settings.document_prompt or ""
        remote = partial(RemoteEmbedder, server, settings.model_api, prompts, settings.max_chunks)
        return Readers[Embedder](Slot(remote, is_remote=True), None)
    local = partial(
        LocalEmbedder,
        cache=settings.cache / "models",
        max_chunks=settings.max_chunks,
        device=device,
    )
    main = partial(
        local,
        settings.model,
        pooling=settings.pooling,
        query_prompt=settings.query_prompt,
        document_prompt=settings.document_prompt,
    )
    return Readers[Embedder](Slot(main), _optional(local, settings.multilingual_model))


def _cross_encoders(settings: Settings) -> Readers[CrossEncoder]:
    if url := settings.cross_encoder_url:
        server = ModelServer(url, settings.cross_encoder, settings.cross_encoder_key)
        remote = partial(RemoteCrossEncoder, server, settings.cross_encoder_api)
        return Readers[CrossEncoder](Slot(remote, is_remote=True), None)
    local = partial(LocalCrossEncoder, cache=settings.cache / "models", device=settings.device)
    return Readers[CrossEncoder](
        Slot(partial(local, settings.cross_encoder)),
        _optional(local, settings.multilingual_cross_encoder),
    )


def _pictures(settings: Settings) -> Slot[PictureEncoder]:
    sources = PictureSources(settings.picture_folder, settings.picture_urls)
    return Slot(partial(PictureEncoder, settings.picture_model, sources, settings.device))


def _optional(load: Callable[[str], Model], name: str) -> Slot[Model] | None:
    return Slot(partial(load, name)) if name else None
