"""Trying everything that a search depends on, and saying what to fix."""

import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass
from typing import Any, Literal

import aiohttp
import msgspec
from msgspec.structs import replace

from es_rerank.app import for_one_command, serving
from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.lending import LendingGuard, NotVetted
from es_rerank.engine.messages import Call
from es_rerank.engine.upstream import EngineUnreachable, Upstream, command_headers
from es_rerank.errors import Problem
from es_rerank.models.shelf import Slot
from es_rerank.pipeline.models import Models
from es_rerank.pipeline.stages import Need
from es_rerank.protocol.body import UNREADABLE
from es_rerank.protocol.documents import document_text, read_values
from es_rerank.protocol.errors import HttpError
from es_rerank.protocol.options import MAX_DEADLINE_MS
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.response import HitsAnswer
from es_rerank.protocol.search import is_system_index
from es_rerank.resources import open_models, open_store
from es_rerank.settings import Settings
from es_rerank.tls import listening_context

_SAMPLE = 100
_MAX_INDICES = 5
_QUERY_WORDS = 6


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Literal["ok", "note", "failed"]
    subject: str
    text: str


async def check(settings: Settings, index: str | None, key: str | None) -> AsyncGenerator[Finding]:
    """Without an index, it looks at the few that have the most documents."""
    call = Call("GET", "/", "", command_headers(settings, key), is_read=True)
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(aclosing(Upstream(settings)))
        models = await stack.enter_async_context(open_models(settings))
        nodes = [await _node(settings, upstream, each, call) for each in upstream.nodes.addresses]
        for finding in (*nodes, *_listener(settings), _store(settings)):
            yield finding
        async for finding in _models(settings, models):
            yield finding
        if all(node.verdict == "failed" for node in nodes):
            return
        try:
            names = [index] if index else await _largest_indices(upstream, call)
            if not names:
                yield Finding("note", "index", "None was found. Name one: es-rerank check INDEX")
            for name in names:
                async for finding in _index(settings, upstream, models, call, name, bool(index)):
                    yield finding
        except EngineUnreachable as error:
            yield Finding("failed", "engine", upstream.complaint(error))


async def _node(settings: Settings, upstream: Upstream, address: str, call: Call) -> Finding:
    try:
        reply = await upstream.ask_node(address, "/", call.headers)
        if settings.upstream_cert:
            await LendingGuard(upstream.ask_node).vet(address)
    except (aiohttp.ClientError, TimeoutError, NotVetted) as error:
        cause = EngineUnreachable(error).cause
        advice = (
            "Name its authority in `upstream_ca`."
            if isinstance(error, aiohttp.ClientConnectorCertificateError)
            else "Check `upstream`, whether it takes http or https, and `upstream_cert`."
        )
        return Finding("failed", "engine", f"Cannot reach {address}: {cause}. {advice}")
    except HttpError as error:
        return Finding("failed", "engine", f"{address}: {error}")
    if reply.status == 401:
        given = (
            "refused the credentials" if "Authorization" in call.headers else "wants credentials"
        )
        advice = "Give them as --upstream https://user:password@host:9200, or with --api-key."
        return Finding("failed", "credentials", f"{address} {given}. {advice}")
    if reply.status >= 500:
        return Finding("failed", "engine", f"{address} answers with status {reply.status}.")
    version = re.search(rb'"number"\s*:\s*"([\w.-]+)"', reply.body)
    product = "Elasticsearch" if "X-Elastic-Product" in reply.headers else "OpenSearch"
    named = f", as {product} {version[1].decode()}" if version else ""
    return Finding("ok", "engine", f"{address} answers{named}.")


def _listener(settings: Settings) -> list[Finding]:
    try:
        has_tls = listening_context(settings) is not None
    except Problem as problem:
        return [Finding("failed", "TLS", str(problem))]
    if has_tls:
        return [Finding("ok", "TLS", "The certificate and its key load.")]
    if settings.host in ("127.0.0.1", "::1", "localhost"):
        return []
    return [Finding("note", "TLS", "Callers' credentials cross the network bare. Set `tls_cert`.")]


def _store(settings: Settings) -> Finding:
    # One entry for all runs, which no text's hash will match.
    key = bytes(16)
    try:
        with closing(open_store(settings)) as store:
            store.put([(key, b"check")])
            store.get([key])
    except Problem as problem:
        return Finding("failed", "store", f"{problem} Searches would embed every hit anew.")
    place = "Redis" if settings.redis else os.fspath(settings.cache / "vectors.sqlite")
    return Finding("ok", "store", f"{place} can be read and written.")


async def _models(settings: Settings, models: Models) -> AsyncIterator[Finding]:
    needs = [settings.pipeline_named(name).needs for name in settings.standing_pipelines]
    wanted: list[tuple[str, Slot[Any], Need]] = [
        (settings.model, models.shelf.embedders.main, Need.VECTORS | Need.EMBEDDER),
        (settings.cross_encoder, models.shelf.cross_encoders.main, Need.CROSS_ENCODER),
    ]
    for name, slot, need in wanted:
        if slot.is_remote or any(need & each for each in needs):
            try:
                await slot.loaded()
                yield Finding("ok", "model", f"{name} runs{' on its server' * slot.is_remote}.")
            except Problem as problem:
                yield Finding("failed", "model", str(problem))


class _Listed(msgspec.Struct):
    index: str


async def _largest_indices(upstream: Upstream, call: Call) -> list[str]:
    query = "format=json&h=index,docs.count&s=docs.count:desc&expand_wildcards=open"
    try:
        reply = await upstream.fetch(call.get("/_cat/indices", query))
        names = [each.index for each in msgspec.json.decode(reply.body, type=list[_Listed])]
    except UNREADABLE:
        return []
    return [name for name in names if not is_system_index(name)][:_MAX_INDICES]


async def _index(
    settings: Settings, upstream: Upstream, models: Models, call: Call, index: str, is_named: bool
) -> AsyncIterator[Finding]:
    """What is amiss with an index that the user did not name is only noted."""
    amiss: Literal["note", "failed"] = "failed" if is_named else "note"
    search = replace(call, method="POST", path=f"{index_path(index)}/_search")
    reply = await upstream.fetch(search.with_body(msgspec.json.encode({"size": _SAMPLE})))
    try:
        hits = msgspec.json.decode(reply.body, type=HitsAnswer).hits.hits
    except UNREADABLE:
        causes = {403: "These credentials may not search it.", 404: "There is no such index."}
        yield Finding(amiss, index, causes.get(reply.status, f"A search got a {reply.status}."))
        return
    if not hits:
        yield Finding("note", index, "It has no documents yet.")
        return

    fields = await FieldCatalogue(upstream, settings).text_fields(call, index, patience=None)
    values = [read_values(hit.source, fields, is_source=True) for hit in hits]
    found = list(dict.fromkeys(name for each in values for name in each))
    texts = [text for each in values if (text := document_text(each))]
    section = f'Name its `fields` under [indices."{index}"].'
    if not texts:
        yield Finding(amiss, index, f"No text was found in {len(hits)} documents. {section}")
        return
    if not fields:
        yield Finding("note", index, f"Its fields are guessed: {', '.join(found)}. {section}")
    else:
        yield Finding("ok", index, f"Fields that are read: {', '.join(fields.paths)}.")
    if absent := [name for name in settings.for_index(index).fields if name not in found]:
        yield Finding("note", index, f"None of {len(hits)} documents has {', '.join(absent)}.")

    embedder = models.shelf.embedders.loaded_reader_of(texts[0][:200])
    if embedder and embedder.can_read("", texts):
        try:
            cold = len(await models.documents(embedder).missing(texts))
        except Problem:
            cold = 0  # The store's own finding says so.
        if cold:
            text = f"{cold} of {len(texts)} documents lack vectors. Run: es-rerank warm {index}"
            yield Finding("note", index, text)
    yield await _sample_search(settings, search, index, texts[0], found, amiss)


async def _sample_search(
    settings: Settings,
    search: Call,
    index: str,
    text: str,
    fields: list[str],
    amiss: Literal["note", "failed"],
) -> Finding:
    """Through the proxy itself, for the first words of a document."""
    words = " ".join(text.split()[:_QUERY_WORDS])[:200]
    query = {"multi_match": {"query": words, "fields": fields, "lenient": True}}
    body: dict[str, Any] = {"query": query, "ext": {"es_rerank": {"query": words}}}
    headers = {**search.headers, "X-Rerank-Deadline-Ms": str(MAX_DEADLINE_MS)}
    try:
        async with serving(for_one_command(settings)) as app, aiohttp.ClientSession() as session:
            start = time.perf_counter()
            async with session.post(app.url + search.path, json=body, headers=headers) as response:
                await response.read()
            milliseconds = (time.perf_counter() - start) * 1000
    except Problem:
        return Finding("note", index, "No sample search was tried, as the proxy cannot start.")
    outcome = response.headers.get("X-Rerank", "")
    told = f"A sample search got a {response.status} in {milliseconds:.0f} ms: {outcome}"
    if response.status != 200 or outcome.startswith("degraded"):
        return Finding(amiss, index, f"{told}. docs/searches.md explains each reason.")
    return Finding("ok" if outcome.startswith("applied") else "note", index, told)
