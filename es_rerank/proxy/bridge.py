"""Letting Elasticsearch's clients talk to OpenSearch.

They send a media type that OpenSearch refuses, and demand a header that it does not send.
"""

from msgspec.structs import replace

from es_rerank.protocol.media import unversioned
from es_rerank.proxy.messages import Call, Headers
from es_rerank.proxy.upstream import Upstream


class Bridge:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._has_asked = False

    async def adapt(self, call: Call, response_headers: Headers) -> Call:
        """The call as the engine can take it. Adds what the client needs to response_headers."""
        translated = {
            name: plain
            for name in ("Accept", "Content-Type")
            if (plain := unversioned(value := call.headers.get(name, ""))) != value
        }
        is_elastic_client = translated or "X-Elastic-Client-Meta" in call.headers
        if not is_elastic_client or not await self._is_needed(call):
            return call
        response_headers["X-Elastic-Product"] = "Elasticsearch"
        headers = call.headers.copy()
        headers.update(translated)
        return replace(call, headers=headers)

    async def _is_needed(self, call: Call) -> bool:
        if not self._has_asked:
            # Any answer to a known user tells which engine it is, even a refusal.
            self._has_asked = (await self._upstream.fetch(call.get("/"))).status != 401
        return not self._upstream.is_elasticsearch
