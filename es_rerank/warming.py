"""Filling the vector store ahead of searches.

There is no checkpoint to keep: vectors are stored by their text as they are made, so a second
run passes over whatever the first one finished.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from es_rerank.errors import Problem
from es_rerank.models.embedder import Embedder
from es_rerank.models.shelf import Readers
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.documents import document_text, read_values
from es_rerank.protocol.fields import TextFields
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.response import Hit, Hits
from es_rerank.proxy.catalogue import FieldCatalogue
from es_rerank.proxy.messages import Call
from es_rerank.proxy.upstream import EngineUnreachable, Upstream, command_headers
from es_rerank.resources import open_shelf, open_store
from es_rerank.settings import Settings
from es_rerank.storage.vectors import StoreError, VectorStore

_SCROLL_SIZE = 500
_SCROLL_LIFE = "10m"
_DOCUMENTS_PER_WRITE = 16
_SOME_FOREIGN, _MIXED, _MOSTLY_FOREIGN = 0.02, 0.2, 0.7


@dataclass(slots=True)
class Tally:
    total: int = 0
    embedded: int = 0
    already_stored: int = 0
    without_text: int = 0
    multilingual: int = 0
    evicted: int = 0
    fields: TextFields | None = None

    @property
    def seen(self) -> int:
        return self.embedded + self.already_stored + self.without_text


async def warm(
    settings: Settings, index: str, report: Callable[[Tally], None], api_key: str | None = None
) -> Tally:
    url = settings.upstream_url()
    call = Call("POST", "/", "", command_headers(url, api_key))

    async with AsyncExitStack() as stack:
        upstream = Upstream(url, settings.upstream_ca)
        stack.push_async_callback(upstream.aclose)
        store = open_store(settings)
        stack.callback(store.close)
        pool = ThreadPoolExecutor(settings.threads, "embed")
        stack.callback(pool.shutdown, cancel_futures=True)

        fields = await FieldCatalogue(upstream, settings).text_fields(call, index, patience=None)
        tally, embedders = Tally(fields=fields), open_shelf(settings).embedders
        pages = await stack.enter_async_context(aclosing(_scroll(upstream, call, index, fields)))
        async for total, hits in pages:
            tally.total = tally.total or total
            texts = [document_text(read_values(hit.source, fields, is_source=True)) for hit in hits]
            try:
                for embedder, readable, counted in await _by_model(texts, embedders, tally):
                    async for _ in _embed(readable, embedder, store, pool, counted):
                        report(tally)
            except StoreError as error:
                raise Problem(f"Cannot use the vector store {store.path}: {error}") from None
        tally.evicted = store.evicted
        return tally


async def _by_model(
    texts: list[str], embedders: Readers[Embedder], tally: Tally
) -> list[tuple[Embedder, list[str], Tally]]:
    """Which texts each model should embed, and the tally to count them in.

    A search picks one model for its whole window, so a text needs that of its neighbours.
    """
    main = await embedders.main.loaded()
    english = {text for text in texts if main.vocabulary.can_read("", [text])}
    own, foreign = [t for t in texts if t in english], [t for t in texts if t not in english]
    share = len(foreign) / len(texts)
    if share < _SOME_FOREIGN or not embedders.multilingual:
        return [(main, texts, tally)]
    multilingual = await embedders.multilingual.loaded()
    if share > _MOSTLY_FOREIGN:
        own, foreign = [], texts
    tally.multilingual += len(foreign)
    found_among_foreign = own if share > _MIXED else []
    return [
        (main, own, tally),
        (multilingual, foreign, tally),
        (multilingual, found_among_foreign, Tally()),
    ]


async def _embed(
    texts: list[str], embedder: Embedder, store: VectorStore, pool: ThreadPoolExecutor, tally: Tally
) -> AsyncGenerator[None]:
    """Yields whenever the tally has moved."""
    by_key = {embedder.key(text): text for text in texts if text}
    missing = list(store.missing(list(by_key)))
    tally.without_text += texts.count("")
    tally.already_stored += len(texts) - texts.count("") - len(missing)
    yield

    def embed_and_store(keys: list[bytes]) -> int:
        store.put([(key, embedder.embed_document(by_key[key]).pack()) for key in keys])
        return len(keys)

    loop, step = asyncio.get_running_loop(), _DOCUMENTS_PER_WRITE
    batches = [missing[start : start + step] for start in range(0, len(missing), step)]
    for done in [loop.run_in_executor(pool, embed_and_store, batch) for batch in batches]:
        tally.embedded += await done
        yield


class _Page(msgspec.Struct):
    hits: Hits
    shards: dict[str, Any] = msgspec.field(name="_shards")
    scroll_id: str | None = msgspec.field(name="_scroll_id", default=None)


async def _scroll(
    upstream: Upstream, call: Call, index: str, fields: TextFields | None
) -> AsyncGenerator[tuple[int, list[Hit]]]:
    """The index's size, with one page of its documents at a time."""

    def request(method: str, path: str, query: str, body: dict[str, Any]) -> Call:
        return replace(call, method=method, path=path, query=query, body=msgspec.json.encode(body))

    # Under a source filter the engine writes the JSON anew, without any comments that it had.
    search = {
        "size": _SCROLL_SIZE,
        "sort": "_doc",
        "_source": list(fields.paths if fields else "*"),
    }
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
