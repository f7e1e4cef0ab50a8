"""Relevance and latency through HTTP: `python -m benchmarks.search COLLECTION`.

Starts OpenSearch, and runs the real `es-rerank warm` and `es-rerank serve` on an empty store.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.harness import Answer, Client, indexed, matching, proxy_process, warm
from es_rerank.evaluation.inputs import read_corpus
from es_rerank.evaluation.metrics import ndcg
from es_rerank.evaluation.task import Task, read_task

WARM_UP_SEARCHES = 3000


def measure(task: Task, texts: list[str], engine: Client, proxy: Client, cold: bool) -> None:
    # A cold JVM would flatter the ratio. These are not the judged queries.
    chance = random.Random(0)
    for number in range(WARM_UP_SEARCHES):
        query = matching(" ".join(chance.choice(texts).split()[:10]))
        (engine if cold or number % 10 else proxy).search({"query": query, "size": 100})

    contenders = {
        "engine, size 100": (engine, 100, "off"),
        "engine, size 10": (engine, 10, "off"),
        "proxy, size 10": (proxy, 10, "default"),
        "proxy, pipeline off": (proxy, 10, "off"),
    }
    answers: dict[str, dict[str, Answer]] = {name: {} for name in contenders}
    for id_, text in task.queries.items():
        # In random order, as the first to ask leaves the engine's caches warm for the rest.
        for name in chance.sample(list(contenders), len(contenders)):
            client, size, pipeline = contenders[name]
            answers[name][id_] = client.search({"query": matching(text), "size": size}, pipeline)

    print(f"\n{task.name}: {len(task.queries)} queries")
    print(f"{'':22}{'nDCG@10':>8}{'median ms':>11}{'p95 ms':>9}{'ratio':>7}")
    unit = statistics.median(a.milliseconds for a in answers["engine, size 100"].values())
    for name, by_query in answers.items():
        quality = statistics.mean(ndcg(a.ids, task.grades[id_], 10) for id_, a in by_query.items())
        times = [answer.milliseconds for answer in by_query.values()]
        median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"{name:22}{quality:8.4f}{median:11.2f}{p95:9.2f}{median / unit:7.2f}")
    print(dict(Counter(answer.outcome for answer in answers["proxy, size 10"].values())))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="an English collection in BEIR's layout")
    parser.add_argument("--cold", action="store_true", help="leave the store empty at the start")
    arguments = parser.parse_args()
    documents = read_corpus(arguments.collection / "corpus.jsonl")
    texts = [document["text"] for document in documents.values()]

    async with indexed(documents) as (url, index):
        with (
            tempfile.TemporaryDirectory() as cache,
            proxy_process(url, ES_RERANK_CACHE_DIR=cache) as proxy,
        ):
            if not arguments.cold:
                warm(url, index, ES_RERANK_CACHE_DIR=cache)
            clients = Client(url, index), Client(proxy, index)
            measure(read_task(arguments.collection), texts, *clients, arguments.cold)


if __name__ == "__main__":
    asyncio.run(main())
