"""The text fields of each index, as each caller may see them."""

import asyncio
from urllib.parse import quote

from cachetools import TTLCache

from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.fields import TextFields
from es_rerank.proxy.messages import Call
from es_rerank.proxy.upstream import EngineUnreachable, Upstream
from es_rerank.settings import Settings

TTL_SECONDS = 30

_MAX_ENTRIES = 1000
_PATIENCE_SECONDS = 1.0


class FieldCatalogue:
    def __init__(self, upstream: Upstream, settings: Settings) -> None:
        self._upstream = upstream
        self._settings = settings
        self._lookups: TTLCache[tuple[bytes, str], asyncio.Task[TextFields | None]] = TTLCache(
            _MAX_ENTRIES, TTL_SECONDS
        )

    async def text_fields(
        self, call: Call, index: str, patience: float | None = _PATIENCE_SECONDS
    ) -> TextFields | None:
        """None if the engine will not say, or not soon: the text is then guessed from the hits."""
        if configured := self._settings.for_index(index).fields:
            return TextFields.configured(configured)
        key = call.caller(), index
        if (lookup := self._lookups.get(key)) is None:
            lookup = self._lookups[key] = asyncio.create_task(self._look_up(call, key))
        if not lookup.done():
            await asyncio.wait([lookup], timeout=patience)
        return lookup.result() if lookup.done() else None

    async def _look_up(self, call: Call, key: tuple[bytes, str]) -> TextFields | None:
        # Unlike the mapping, field capabilities are open to anyone who may search the index.
        path = f"/{quote(key[1] or '_all', safe=',*:')}/_field_caps"
        try:
            reply = await self._upstream.fetch(call.get(path, "fields=*&ignore_unavailable=true"))
            if reply.status in (401, 403, 405):
                return None
            if (fields := TextFields.from_field_caps(reply.body)).paths:
                return fields
        except (EngineUnreachable, *UNREADABLE):
            pass
        # The engine may be back, or the index may have its first document, by the next search.
        self._lookups.pop(key, None)
        return None
