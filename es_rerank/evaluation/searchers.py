"""Getting each pipeline's results: through the proxy itself, or by reranking a run file."""

import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from es_rerank.app import for_one_command, serving
from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.errors import Problem
from es_rerank.evaluation.inputs import read_corpus, read_run
from es_rerank.evaluation.tables import read_text
from es_rerank.evaluation.task import Task
from es_rerank.library import rerank_texts
from es_rerank.protocol.documents import document_text, document_texts
from es_rerank.protocol.options import MAX_DEADLINE_MS
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.query_text import QueryText
from es_rerank.protocol.response import HitsAnswer
from es_rerank.proxy.messages import Call, Headers
from es_rerank.proxy.upstream import EngineUnreachable, Upstream, command_headers
from es_rerank.ranking.terms import UNSPACED_RUN
from es_rerank.resources import open_reranker
from es_rerank.settings import Settings

PLACEHOLDER = "{{query}}"

_DEFAULT_SEARCH = {
    "query": {"multi_match": {"query": PLACEHOLDER, "tie_breaker": 0.5, "lenient": True}}
}
_TITLE_CHARS = 90


@dataclass(frozen=True, slots=True)
class Served:
    titles: dict[str, str]
    """By document id, best first."""
    milliseconds: float
    outcome: str


Searcher = Callable[[str, str], Awaitable[Served]]
"""Takes a query's id and a pipeline's name."""


@asynccontextmanager
async def run_searcher(settings: Settings, task: Task, depth: int) -> AsyncIterator[Searcher]:
    if not (task.run and task.corpus):
        raise Problem("A run needs a BEIR folder for its texts.")
    run = read_run(task.run)
    texts = {
        id_: document_text({name: [value] for name, value in document.items()})
        for id_, document in read_corpus(task.corpus).items()
    }
    if absent := {document for scores in run.values() for document in scores} - texts.keys():
        raise Problem(f"{task.run} names the document {min(absent)!r}, which the corpus lacks.")

    async def search(query: str, pipeline: str) -> Served:
        scores = run.get(query, {})
        ids = sorted(scores, key=scores.__getitem__, reverse=True)[:depth]
        window = ids[: settings.window_of(settings.pipeline_named(pipeline))]
        start = time.perf_counter()
        ranked = await rerank_texts(
            reranker,
            settings,
            pipeline,
            QueryText(task.queries[query]),
            [texts[id_] for id_ in window],
            [scores[id_] for id_ in window],
        )
        milliseconds = (time.perf_counter() - start) * 1000
        ids[: len(window)] = [window[each.position] for each in ranked]
        return Served({id_: _title(texts[id_]) for id_ in ids}, milliseconds, ranked.outcome)

    async with open_reranker(settings) as reranker:
        yield search


@asynccontextmanager
async def engine_searcher(
    settings: Settings,
    task: Task,
    depth: int,
    index: str | None,
    search_file: Path | None,
    api_key: str | None,
) -> AsyncIterator[Searcher]:
    """Without an index, the corpus goes into a temporary one, on a local engine if need be."""
    template = _read_template(search_file) if search_file else _DEFAULT_SEARCH
    if not index and not task.corpus:
        raise Problem("Say which index to search: --index NAME --upstream URL")
    async with AsyncExitStack() as stack:
        if not index and not settings.upstream:
            from es_rerank.demo.node import install_opensearch, running_node  # Slow to import.

            node = await stack.enter_async_context(running_node(await install_opensearch()))
            settings = msgspec.structs.replace(settings, upstream=node)
        headers = command_headers(settings.upstream_urls()[0], api_key)
        if not index:
            engine = Upstream(settings)
            stack.push_async_callback(engine.aclose)
            index = await stack.enter_async_context(_temporary_index(engine, headers, task))
        proxy = (await stack.enter_async_context(serving(for_one_command(settings)))).url
        # Quality is measured without a deadline. The latency shows what deadline it would need.
        headers.update(
            {"X-Rerank-Deadline-Ms": str(MAX_DEADLINE_MS), "Accept-Encoding": "identity"}
        )
        session = await stack.enter_async_context(aiohttp.ClientSession(headers=headers))
        address = f"{proxy}{index_path(index)}/_search"

        async def search(query: str, pipeline: str) -> Served:
            body = msgspec.json.encode(_filled(template, task.queries[query]) | {"size": depth})
            start = time.perf_counter()
            async with session.post(
                address, data=body, headers={"X-Rerank-Pipeline": pipeline}
            ) as r:
                data = await r.read()
            milliseconds = (time.perf_counter() - start) * 1000
            if r.status != 200:
                cause = data[:300].decode(errors="replace")
                raise Problem(f"The search for {task.queries[query]!r} got a {r.status}: {cause}")
            hits = msgspec.json.decode(data, type=HitsAnswer).hits.hits
            texts = document_texts([hit.source for hit in hits], None)
            titles = {hit.id: _title(text) for hit, text in zip(hits, texts, strict=True)}
            return Served(titles, milliseconds, r.headers["X-Rerank"])

        yield search


@asynccontextmanager
async def _temporary_index(engine: Upstream, headers: Headers, task: Task) -> AsyncIterator[str]:
    assert task.corpus
    unspaced = sum(bool(UNSPACED_RUN.search(text)) for text in task.queries.values())
    definition = beir_mapping("cjk" if unspaced > len(task.queries) / 2 else "english")
    index, documents = f"es-rerank-eval-{uuid.uuid4().hex}", read_corpus(task.corpus)
    try:
        try:
            await create_index(engine, index, definition, documents, headers)
            yield index
        finally:
            await engine.fetch(Call("DELETE", f"/{index}", "", headers))
    except EngineUnreachable as error:
        raise Problem(engine.complaint(error)) from None


def _read_template(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if PLACEHOLDER not in text:
        raise Problem(f"{path} must have {PLACEHOLDER} where the query's text goes.")
    try:
        body = msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise Problem(f"{path} is not a search body: {error}") from None
    match body:
        case {"ext": {"es_rerank": {"pipeline": _} | {"deadline_ms": _} | {"window": _}}}:
            raise Problem(f"{path} must leave the pipeline, its window and its deadline to eval.")
    return body | {"from": 0}


def _filled(template: Any, text: str) -> Any:
    """The text goes into parsed strings, so that it cannot change the body's structure."""
    match template:
        case str():
            return template.replace(PLACEHOLDER, text)
        case list():
            return [_filled(each, text) for each in template]
        case dict():
            return {key: _filled(each, text) for key, each in template.items()}
    return template


def _title(text: str) -> str:
    line = text.partition("\n")[0]
    return line if len(line) <= _TITLE_CHARS else line[:_TITLE_CHARS] + "…"
