"""Letting Elasticsearch's clients talk to OpenSearch.

They send a media type that OpenSearch refuses, and demand a header that it does not send.
"""

from msgspec.structs import replace

from es_rerank.engine.messages import Call, Headers
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.media import unversioned


async def bridged(call: Call, upstream: Upstream, response_headers: Headers) -> Call:
    """The call as the engine can take it. Adds what the client needs to response_headers."""
    translated = {
        name: plain
        for name in ("Accept", "Content-Type")
        if (plain := unversioned(value := call.headers.get(name, ""))) != value
    }
    is_elastic_client = translated or "X-Elastic-Client-Meta" in call.headers
    if not is_elastic_client or await upstream.identify(call):
        return call
    response_headers["X-Elastic-Product"] = "Elasticsearch"
    headers = call.headers.copy()
    headers.update(translated)
    return replace(call, headers=headers)
