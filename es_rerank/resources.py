"""What `serve` and `warm` both open, from the same settings."""

import asyncio
import threading
from concurrent.futures import Future

from es_rerank.models.embedder import Embedder, load_embedder
from es_rerank.settings import Settings
from es_rerank.storage.vectors import VectorStore


def open_store(settings: Settings) -> VectorStore:
    return VectorStore(settings.cache / "vectors.sqlite", settings.store_max_mb * 10**6)


async def open_model(settings: Settings) -> Embedder:
    """Loads on a daemon thread: asyncio's own would hold up Ctrl-C until a download had ended."""
    result = Future[Embedder]()
    result.set_running_or_notify_cancel()

    def load() -> None:
        try:
            prompts = settings.query_prompt, settings.document_prompt
            result.set_result(load_embedder(settings.model, settings.cache / "models", *prompts))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=load, name="load-model", daemon=True).start()
    return await asyncio.wrap_future(result)
