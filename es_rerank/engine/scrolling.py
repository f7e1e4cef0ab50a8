"""Reading everything that a search matches, for the proxy's own purposes."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from es_rerank.engine.messages import Call
from es_rerank.engine.upstream import EngineUnreachable, Upstream
from es_rerank.errors import Problem
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.response import Hit, Hits

_SCROLL_LIFE = "10m"


class _Page(msgspec.Struct):
    hits: Hits
    shards: dict[str, Any] = msgspec.field(name="_shards")
    scroll_id: str | None = msgspec.field(name="_scroll_id", default=None)


async def scroll(
    upstream: Upstream, call: Call, index: str, search: dict[str, Any], size: int = 500
) -> AsyncGenerator[tuple[int, list[Hit]]]:
    """The number of matches, with one page of them at a time. Raises Problem."""

    def request(method: str, path: str, query: str, body: dict[str, Any]) -> Call:
        return replace(call, method=method, path=path, query=query, body=msgspec.json.encode(body))

    search = {"size": size, "sort": "_doc"} | search
    path = index_path(index) + "/_search"
    page = await _read_page(
        upstream, request("POST", path, f"scroll={_SCROLL_LIFE}", search), index
    )
    try:
        while page.hits.hits:
            yield page.hits.total.value, page.hits.hits
            following = {"scroll": _SCROLL_LIFE, "scroll_id": page.scroll_id}
            page = await _read_page(
                upstream, request("POST", "/_search/scroll", "", following), index
            )
    finally:
        if page.scroll_id:
            with suppress(EngineUnreachable):
                clear = request("DELETE", "/_search/scroll", "", {"scroll_id": page.scroll_id})
                await upstream.fetch(clear)


async def _read_page(upstream: Upstream, call: Call, index: str) -> _Page:
    try:
        reply = await upstream.fetch(call)
    except EngineUnreachable as error:
        raise Problem(upstream.complaint(error)) from None
    if reply.status in (401, 403):
        raise Problem(
            f"The engine refused to read {index!r} ({reply.status}). Give credentials as "
            "--upstream https://user:password@host:9200, or with --api-key."
        )
    if reply.status == 404 and b"index_not_found" in reply.body:
        raise Problem(f"The engine at {upstream.address} has no index {index!r}.")
    try:
        page = msgspec.json.decode(reply.body, type=_Page)
    except UNREADABLE as error:
        cause = error if reply.status == 200 else reply.body[:300].decode(errors="replace")
        raise Problem(f"Cannot read {index!r} (status {reply.status}): {cause}") from None
    if page.shards.get("total") == 0:
        raise Problem(f"The engine at {upstream.address} has no index that matches {index!r}.")
    if page.shards.get("failed"):
        raise Problem(f"Some shards of {index!r} failed: {page.shards.get('failures')}")
    return page
