"""Embedding documents soon after they are written through the proxy.

They are read back from the engine, with their writer's credentials. So the text is what a search
will find, also after a partial update or an ingest pipeline, and a rejected write costs nothing.
"""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from es_rerank import metrics
from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.messages import Call, Reply
from es_rerank.engine.upstream import Upstream
from es_rerank.errors import Problem
from es_rerank.pipeline.filling import Tally, fill
from es_rerank.pipeline.models import Models
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.documents import document_texts
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.media import inflated
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.paths import index_path, read_params
from es_rerank.protocol.receipts import written_ids
from es_rerank.protocol.response import Hit
from es_rerank.protocol.search import is_system_index
from es_rerank.settings import Settings

MAX_RECEIPT_BYTES = 16 * 2**20
MAX_WAITING = 100_000

# A write's own cost in memory, counted in documents.
_WRITE_OVERHEAD = 10
_DOCUMENTS_PER_READ = 100
_MAX_READ_BYTES = 32 * 2**20


@dataclass(frozen=True, slots=True)
class _Write:
    reader: Call
    name: str
    """As the writer gave it, which may be an alias that the settings know."""
    index: str
    ids: list[str]
    routing: str | None


class _Found(msgspec.Struct):
    docs: list[Hit]


class WriteFollower:
    def __init__(
        self, settings: Settings, upstream: Upstream, catalogue: FieldCatalogue, models: Models
    ) -> None:
        self.settings = settings
        self._upstream = upstream
        self._catalogue = catalogue
        self._models = models
        self._waiting = deque[_Write]()
        self._size = 0
        self._worker: asyncio.Task[None] | None = None

    def follow(self, call: Call, name: str, reply: Reply) -> None:
        """Takes note of what the engine says that it has written."""
        if reply.rest or reply.status not in (200, 201):
            return
        with suppress(KeepEngineOrder, HttpError, *UNREADABLE):
            receipt = inflated(reply.headers, reply.body, MAX_RECEIPT_BYTES)
            routing = read_params(call.query).get("routing")
            for index, ids in written_ids(receipt).items():
                if not is_system_index(index) and self._is_embedded(name or index):
                    self._add(_Write(call.get("/"), name or index, index, ids, routing))

    def close(self) -> None:
        if self._worker:
            self._worker.cancel()

    def _is_embedded(self, name: str) -> bool:
        settings = self.settings
        pipeline = settings.for_index(name).pipeline or settings.pipeline
        return settings.pipeline_named(pipeline).embeds_documents

    def _add(self, write: _Write) -> None:
        if self._size + len(write.ids) > MAX_WAITING:
            metrics.dropped("writes").inc(len(write.ids))
            return
        self._waiting.append(write)
        self._count(write, 1)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())

    def _count(self, write: _Write, sign: int) -> None:
        self._size += sign * (len(write.ids) + _WRITE_OVERHEAD)
        metrics.queue_depth("writes").inc(sign * len(write.ids))

    async def _work(self) -> None:
        while self._waiting:
            write = self._waiting.popleft()
            try:
                for start in range(0, len(write.ids), _DOCUMENTS_PER_READ):
                    texts = await self._texts(write, write.ids[start : start + _DOCUMENTS_PER_READ])
                    async for _ in fill(self._models, texts, Tally()):
                        pass
            except (Problem, HttpError, KeepEngineOrder, *UNREADABLE):
                # A search will embed them when it needs them.
                metrics.failures("writes").inc()
            finally:
                self._count(write, -1)

    async def _texts(self, write: _Write, ids: list[str]) -> list[str]:
        fields = await self._catalogue.text_fields(write.reader, write.name)
        wanted: dict[str, object] = {"_source": list(fields.paths if fields else "*")}
        if write.routing:
            wanted["routing"] = write.routing
        body = msgspec.json.encode({"docs": [{"_id": id_} | wanted for id_ in ids]})
        call = replace(write.reader, method="POST", path=f"{index_path(write.index)}/_mget")
        reply = await self._upstream.fetch(call.with_body(body), _MAX_READ_BYTES)
        documents = msgspec.json.decode(reply.body, type=_Found).docs
        return document_texts([document.source for document in documents], fields)
