"""Getting each pipeline's results: through the proxy itself, or by reranking a run file."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from es_rerank.app import for_one_command, serving
from es_rerank.errors import Problem
from es_rerank.evaluation.sources import filled, open_index, read_template, run_and_texts
from es_rerank.evaluation.task import Task
from es_rerank.library import rerank_texts
from es_rerank.protocol.documents import document_texts
from es_rerank.protocol.options import MAX_DEADLINE_MS
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.query_text import QueryText
from es_rerank.protocol.response import HitsAnswer
from es_rerank.resources import open_reranker
from es_rerank.settings import Settings

_TITLE_CHARS = 90


@dataclass(frozen=True, slots=True)
class Searched:
    titles: dict[str, str]
    """By document id, best first."""
    milliseconds: float
    outcome: str


Searcher = Callable[[str, str], Awaitable[Searched]]
"""Takes a query's id and a pipeline's name."""


@asynccontextmanager
async def run_searcher(settings: Settings, task: Task, depth: int) -> AsyncIterator[Searcher]:
    run, texts = run_and_texts(task)

    async def search(query: str, pipeline: str) -> Searched:
        scores = run.get(query, {})
        ids = list(scores)[:depth]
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
        return Searched({id_: _title(texts[id_]) for id_ in ids}, milliseconds, ranked.outcome)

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
    template = read_template(search_file)
    async with AsyncExitStack() as stack:
        settings, index, headers = await stack.enter_async_context(
            open_index(settings, task, index, api_key)
        )
        proxy = (await stack.enter_async_context(serving(for_one_command(settings)))).url
        # Quality is measured without a deadline. The latency shows what deadline it would need.
        headers.update(
            {"X-Rerank-Deadline-Ms": str(MAX_DEADLINE_MS), "Accept-Encoding": "identity"}
        )
        session = await stack.enter_async_context(aiohttp.ClientSession(headers=headers))
        address = f"{proxy}{index_path(index)}/_search"

        async def search(query: str, pipeline: str) -> Searched:
            body = msgspec.json.encode(filled(template, task.queries[query]) | {"size": depth})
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
            return Searched(titles, milliseconds, r.headers["X-Rerank"])

        yield search


def _title(text: str) -> str:
    line = text.partition("\n")[0]
    return line if len(line) <= _TITLE_CHARS else line[:_TITLE_CHARS] + "…"
