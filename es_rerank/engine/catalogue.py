"""The text fields of each index, as each caller may see them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from cachetools import TTLCache
from msgspec.structs import replace

from es_rerank.engine.messages import Call
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.fields import TextFields
from es_rerank.protocol.paths import index_path
from es_rerank.settings import Settings

FRESH_SECONDS = 30

# The engine may be back, or the index may have its first document, very soon.
_RETRY_SECONDS = 1
_KEPT_SECONDS = 3600
_MAX_ENTRIES = 1000
_PATIENCE_SECONDS = 1.0


@dataclass(slots=True)
class _Entry:
    fields: TextFields | None = None
    fresh_until: float = 0.0
    lookup: asyncio.Task[None] | None = None
    asked_at: float = 0.0


class FieldCatalogue:
    def __init__(self, upstream: Upstream, settings: Settings) -> None:
        self._upstream = upstream
        self.settings = settings
        self._entries: TTLCache[tuple[bytes, str], _Entry] = TTLCache(_MAX_ENTRIES, _KEPT_SECONDS)

    async def text_fields(
        self, call: Call, index: str, patience: float | None = _PATIENCE_SECONDS
    ) -> TextFields | None:
        """None if the engine will not say, or not soon: the text is then guessed from the hits."""
        key = replace(call, own_headers={}).caller(), index  # As the engine sees the caller.
        entry = self._entries[key] = self._entries.get(key) or _Entry()
        if not entry.lookup and time.monotonic() > entry.fresh_until:
            entry.lookup = asyncio.create_task(self._look_up(call, index, entry))
            entry.asked_at = time.monotonic()
        # A list that is known serves while it is being refreshed.
        if entry.lookup and not entry.fields:
            left = patience and max(entry.asked_at + patience - time.monotonic(), 0)
            await asyncio.wait([entry.lookup], timeout=left)
        if configured := self.settings.for_index(index).fields:
            return TextFields.configured(configured, entry.fields)
        return entry.fields

    async def _look_up(self, call: Call, index: str, entry: _Entry) -> None:
        # Unlike the mapping, field capabilities are open to anyone who may search the index.
        path = index_path(index or "_all") + "/_field_caps"
        lasts = _RETRY_SECONDS
        with suppress(HttpError, *UNREADABLE):
            reply = await self._upstream.fetch(call.get(path, "fields=*&ignore_unavailable=true"))
            if reply.status in (401, 403, 405):
                entry.fields, lasts = None, FRESH_SECONDS
            elif (fields := TextFields.from_field_caps(reply.body)).paths:
                entry.fields, lasts = fields, FRESH_SECONDS
        entry.fresh_until, entry.lookup = time.monotonic() + lasts, None
