"""Where a task's hits come from: an index on an engine, or a run file."""

import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.engine.messages import Call, Headers
from es_rerank.engine.upstream import EngineUnreachable, Upstream, command_headers
from es_rerank.errors import Problem
from es_rerank.evaluation.inputs import Run, read_corpus, read_run
from es_rerank.evaluation.tables import read_text
from es_rerank.evaluation.task import Task
from es_rerank.protocol.documents import document_text
from es_rerank.ranking.terms import UNSPACED_RUN
from es_rerank.settings import Settings

PLACEHOLDER = "{{query}}"

_DEFAULT_SEARCH = {
    "query": {"multi_match": {"query": PLACEHOLDER, "tie_breaker": 0.5, "lenient": True}}
}


def run_and_texts(task: Task) -> tuple[Run, dict[str, str]]:
    """Each query's scores, best first, and each document's text."""
    if not (task.run and task.corpus):
        raise Problem("A run needs a BEIR folder for its texts.")
    run = read_run(task.run)
    texts = {
        id_: document_text({name: [value] for name, value in document.items()})
        for id_, document in read_corpus(task.corpus).items()
    }
    if absent := {document for scores in run.values() for document in scores} - texts.keys():
        raise Problem(f"{task.run} names the document {min(absent)!r}, which the corpus lacks.")
    return {q: dict(sorted(s.items(), key=lambda hit: -hit[1])) for q, s in run.items()}, texts


@asynccontextmanager
async def open_index(
    settings: Settings, task: Task, index: str | None, api_key: str | None
) -> AsyncIterator[tuple[Settings, str, Headers]]:
    """Without an index, the corpus goes into a temporary one, on a local engine if need be."""
    if not index and not task.corpus:
        raise Problem("Say which index to search: --index NAME --upstream URL")
    async with AsyncExitStack() as stack:
        if not index and not settings.upstream:
            from es_rerank.demo.node import install_opensearch, running_node  # Slow to import.

            node = await stack.enter_async_context(running_node(await install_opensearch()))
            settings = msgspec.structs.replace(settings, upstream=node)
        headers = command_headers(settings, api_key)
        if not index:
            engine = await stack.enter_async_context(aclosing(Upstream(settings)))
            index = await stack.enter_async_context(_temporary_index(engine, headers, task))
        yield settings, index, headers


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


def read_template(path: Path | None) -> dict[str, Any]:
    if not path:
        return _DEFAULT_SEARCH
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


def filled(template: Any, text: str) -> Any:
    """The text goes into parsed strings, so that it cannot change the body's structure."""
    match template:
        case str():
            return template.replace(PLACEHOLDER, text)
        case list():
            return [filled(each, text) for each in template]
        case dict():
            return {key: filled(each, text) for key, each in template.items()}
    return template
