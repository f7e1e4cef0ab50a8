"""Each way of asking, beside a plain search: `python -m benchmarks.forms COLLECTION`.

One client, vectors stored, and no query sent twice. Windows are 100 unless the name says not.
"""

import argparse
import asyncio
import json
import statistics
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import Client, matching
from es_rerank.evaluation.inputs import read_corpus

SEARCHES, SLOW_SEARCHES = 300, 20

Json = dict[str, Any]


def standard(query: str, field: str | None = None) -> Json:
    return {"standard": {"query": {"match": {field: query}} if field else matching(query)}}


def fusion(kind: str, query: str) -> Json:
    children = [{"retriever": standard(query, field)} for field in ("title", "text")]
    return {kind: {"retrievers": children, "rank_window_size": 100}}


def reranked(child: Json, query: str, window: int = 100, **more: str) -> Json:
    options = {"field": "text", "inference_text": query, "rank_window_size": window} | more
    return {"text_similarity_reranker": {"retriever": child} | options}


def diversified(query: str) -> Json:
    options = {"type": "mmr", "field": "text", "lambda": 0.7, "rank_window_size": 100}
    return {"diversify": {"retriever": standard(query)} | options}


def rated(query: str) -> Json:
    request = {"id": "1", "request": {"query": matching(query)}, "ratings": []}
    return {"requests": [request], "metric": {"dcg": {}}}


TREES: dict[str, Callable[[str], Json]] = {
    "`standard`": standard,
    "`text_similarity_reranker`": lambda q: reranked(standard(q), q),
    "The same with the cross-encoder, on 10": lambda q: reranked(
        standard(q), q, 10, inference_id="cross_encoder"
    ),
    "`rrf` of two": lambda q: fusion("rrf", q),
    "`linear` of two": lambda q: fusion("linear", q),
    "A reranker over that `rrf`": lambda q: reranked(fusion("rrf", q), q),
    "`diversify`, by text": diversified,
}
EXTENSIONS: dict[str, Callable[[str], Json]] = {
    "A plain search": lambda _: {},
    "`ext.rerank`": lambda q: {"rerank": {"query_context": {"query_text": q}}},
    "`ext.mmr`": lambda _: {"mmr": {"candidates": 100}},
    "`ext.ubi`, logged": lambda _: {"ubi": {"client_id": "a"}},
}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="an English collection in BEIR's layout")
    documents = read_corpus(parser.parse_args().collection / "corpus.jsonl")
    queries = harness.unseen_queries(documents, seed=0)
    texts = [each["text"] for each in islice(documents.values(), 100)]
    template = {"query": matching("{{words}}")}

    async with harness.indexed(documents) as (url, index):
        harness.warm(url, index)
        harness.warm(url, index, "--field", "text")
        harness.warm_up_the_jvm(Client(url, index), queries)
        with harness.proxy_process(
            url, ES_RERANK_LOG_EVENTS="true", ES_RERANK_MEMORY_MAX_MB="256"
        ) as proxy:
            client, own = Client(proxy.url, index), Client(proxy.url, "_rerank")

            def time(name: str, asker: Client, path: str, bodies: list[Json]) -> None:
                answers = [asker.send("POST", path, json.dumps(body).encode()) for body in bodies]
                median = statistics.median(a.milliseconds for a in answers[len(answers) // 3 :])
                print(f"| {name} | {median:.1f} |", flush=True)

            def some(name: str = "") -> list[str]:
                return list(islice(queries, SLOW_SEARCHES if "cross" in name else SEARCHES))

            for name, ext in EXTENSIONS.items():
                time(
                    name,
                    client,
                    "/_search",
                    [{"query": matching(q), "ext": ext(q)} for q in some()],
                )
            for name, tree in TREES.items():
                time(name, client, "/_search", [{"retriever": tree(q)} for q in some(name)])
            time(
                "A template",
                client,
                "/_search/template",
                [{"source": template, "params": {"words": q}} for q in some()],
            )
            time("`_rank_eval` of one request", client, "/_rank_eval", [rated(q) for q in some()])
            time(
                "`v2/rerank` of 100 known texts",
                own,
                "/v2/rerank",
                [{"query": q, "documents": texts} for q in some()],
            )


if __name__ == "__main__":
    asyncio.run(main())
