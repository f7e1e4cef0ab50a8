"""The models that a process may need, each loaded in the background when it is first asked for."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeVar

from es_rerank.errors import Problem
from es_rerank.models import kinds
from es_rerank.models.kinds import CrossEncoder, Embedder
from es_rerank.models.picture_encoder import PictureEncoder

Model = TypeVar("Model", bound=kinds.Model)

RETRY_SECONDS = 300
REMOTE_RETRY_SECONDS = 1


class Slot(Generic[Model]):
    def __init__(self, load: Callable[[], Model], is_remote: bool = False) -> None:
        self.model: Model | None = None
        self.is_remote = is_remote
        self._load: Callable[[], Model] = load
        self._loading: Future[Model | str] | None = None
        self._retry_at = float("inf")

    async def loaded(self) -> Model:
        """Raises Problem if it cannot be loaded. Loading goes on even if the caller gives up."""
        if self.model:
            return self.model
        if self._loading is None or time.monotonic() > self._retry_at:
            self._loading, self._retry_at = Future(), float("inf")
            self._loading.set_running_or_notify_cancel()
            # A daemon thread: asyncio's own would hold up Ctrl-C until a download had ended.
            threading.Thread(target=self._run, args=[self._loading], daemon=True).start()
        # A message, as one exception for all callers would keep each one's frames alive.
        if isinstance(result := await asyncio.wrap_future(self._loading), str):
            raise Problem(result)
        return result

    def _run(self, result: Future[Model | str]) -> None:
        try:
            self.model = self._load()
            result.set_result(self.model)
        except Exception as error:
            pause = REMOTE_RETRY_SECONDS if self.is_remote else RETRY_SECONDS
            self._retry_at = time.monotonic() + pause
            result.set_result(str(error))


@dataclass(frozen=True)
class Readers(Generic[Model]):
    """A model, and the one that takes over for text that it cannot read."""

    main: Slot[Model]
    multilingual: Slot[Model] | None

    def loaded_reader_of(self, query: str) -> Model | None:
        """A guess from the query alone, which loads nothing."""
        if self.main.model and not self.main.model.can_read(query, ()):
            return self.multilingual.model if self.multilingual else None
        return self.main.model

    async def reader_of(self, query: str, texts: Sequence[str]) -> Model | None:
        main = await self.main.loaded()
        if main.can_read(query, texts):
            return main
        return await self.multilingual.loaded() if self.multilingual else None


@dataclass(frozen=True)
class Shelf:
    embedders: Readers[Embedder]
    cross_encoders: Readers[CrossEncoder]
    pictures: Slot[PictureEncoder]
