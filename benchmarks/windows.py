"""Time at 100, 1,000 and 10,000 candidates: `python -m benchmarks.windows COLLECTION...`.

The collections go into one index, and must have 10,000 documents between them. The queries are
the first one's. Vectors are stored beforehand.
"""

import argparse
import asyncio
import json
import statistics
import time
from pathlib import Path

from benchmarks.harness import Client, indexed, matching, proxy_process, warm
from benchmarks.methods import METHODS
from es_rerank import TextReranker
from es_rerank.evaluation.inputs import read_corpus, read_queries

WINDOWS = (100, 1000, 10_000)
PIPELINES = "default auto lexical diverse borda fusion_pagerank fusion_clusters fusion_coverage"
QUERIES = 9


def through_http(client: Client, pipeline: str | None, query: str, window: int) -> float:
    body: dict[str, object] = {"query": everything_by(query), "size": window}
    if pipeline:
        body |= {"size": 10, "ext": {"es_rerank": {"window": window, "deadline_ms": 60_000}}}
    answer = client.search(body, pipeline or "off")
    assert answer.outcome in ("", "applied"), answer.outcome
    return answer.milliseconds


def through_library(library: TextReranker, engine: Client, query: str, window: int) -> float:
    hits = json.loads(engine.search({"query": everything_by(query), "size": window}).body)
    sources = [hit["_source"] for hit in hits["hits"]["hits"]]
    texts = [f"{source['title']}\n{source['text']}" for source in sources]
    scores = [hit["_score"] for hit in hits["hits"]["hits"]]
    start = time.perf_counter()
    library.rerank(query, texts, scores=scores)
    return (time.perf_counter() - start) * 1000


def everything_by(query: str) -> dict[str, object]:
    return {"bool": {"must": {"match_all": {}}, "should": matching(query)}}


def measure(engine: Client, proxy: Client, library: TextReranker, queries: list[str]) -> None:
    def row(name: str, times: list[list[float]]) -> None:
        print(
            f"| {name} | {' | '.join(f'{statistics.median(t):.0f}' for t in times)} |", flush=True
        )

    print(f"| median ms | {' | '.join(map(str, WINDOWS))} |\n|---|---|---|---|")
    for query in queries * 100:  # For the JVM.
        through_http(engine, None, query, 100)
    row("engine alone", [[through_http(engine, None, q, n) for q in queries] for n in WINDOWS])
    for name in PIPELINES.split():
        row(name, [[through_http(proxy, name, q, n) for q in queries] for n in WINDOWS])
    row("library", [[through_library(library, engine, q, n) for q in queries] for n in WINDOWS])


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="+", type=Path, help="folders in BEIR's layout")
    folders = parser.parse_args().collections
    documents = {
        f"{folder.name}-{id_}": document
        for folder in folders
        for id_, document in read_corpus(folder / "corpus.jsonl").items()
    }
    queries = list(read_queries(folders[0] / "queries.jsonl").values())[:QUERIES]
    async with indexed(documents) as (url, index):
        warm(url, index)
        with proxy_process(url, "--config", str(METHODS)) as proxy, TextReranker() as library:
            measure(Client(url, index), Client(proxy.url, index), library, queries)


if __name__ == "__main__":
    asyncio.run(main())
