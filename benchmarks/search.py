"""One client's latency through HTTP: `python -m benchmarks.search COLLECTION`.

Starts OpenSearch, and runs the real `es-rerank warm` and `es-rerank serve`. Variables such as
ES_RERANK_MEMORY_MAX_MB reach both.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Answer, Client, ProxyProcess, matching, percentile
from es_rerank.evaluation.inputs import read_corpus
from es_rerank.evaluation.metrics import ndcg
from es_rerank.evaluation.task import Task, read_task

BULK_MEGABYTES = 90


def searches(task: Task, engine: Client, proxy: Client) -> None:
    contenders = {
        "engine, size 100": (engine, 100, "off"),
        "engine, size 10": (engine, 10, "off"),
        "proxy, size 10": (proxy, 10, "default"),
    }
    answers: dict[str, dict[str, Answer]] = {name: {} for name in (*contenders, "proxy, again")}
    chance = random.Random(0)
    for id_, text in task.queries.items():
        # In random order, as the first to ask leaves the engine's caches warm for the rest.
        for name in chance.sample(list(contenders), len(contenders)):
            client, size, pipeline = contenders[name]
            answers[name][id_] = client.search({"query": matching(text), "size": size}, pipeline)
    for id_, text in task.queries.items():
        answers["proxy, again"][id_] = proxy.search({"query": matching(text)})

    print(f"\n{task.name}: {len(task.queries)} queries")
    print(f"{'':22}{'nDCG@10':>8}{'median ms':>11}{'p95 ms':>9}{'max ms':>9}{'ratio':>7}")
    unit = statistics.median(a.milliseconds for a in answers["engine, size 100"].values())
    for name, by_query in answers.items():
        quality = statistics.mean(ndcg(a.ids, task.grades[id_], 10) for id_, a in by_query.items())
        times = [answer.milliseconds for answer in by_query.values()]
        median, p95 = statistics.median(times), percentile(times, 0.95)
        print(
            f"{name:22}{quality:8.4f}{median:11.2f}{p95:9.2f}{max(times):9.2f}{median / unit:7.2f}"
        )
    print(dict(Counter(answer.outcome for answer in answers["proxy, size 10"].values())))


def pass_through(engine: Client, proxy: Client, id_: str, queries: Iterator[str]) -> None:
    def search(client: Client) -> Answer:
        return client.search({"query": matching(next(queries))}, "off")

    requests: dict[str, Callable[[Client], Answer]] = {
        "A document": partial(Client.send, method="GET", path=f"/_doc/{id_}"),
        "A search with `off`": search,
    }
    for name, ask in requests.items():
        times = [(ask(engine).milliseconds, ask(proxy).milliseconds) for _ in range(2000)]
        direct, through = map(statistics.median, zip(*times, strict=True))
        print(f"{name}: {direct:.2f} ms direct, and {through - direct:.2f} ms more through it")


def bulk(client: Client, proxy: ProxyProcess) -> None:
    # Into an index that keeps nothing but `_source`, so that the engine is quick.
    client.send("PUT", "", json.dumps({"mappings": {"enabled": False}}).encode())
    pair = b'{"index":{}}\n{"text":"%s"}\n' % (b"x" * 99_970)
    before = peak = proxy.megabytes
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(client.send, "POST", "/_bulk", pair * 10 * BULK_MEGABYTES)
        while not sending.done():
            peak = max(peak, proxy.megabytes)
            time.sleep(0.005)
    sending.result()
    print(f"A _bulk of {BULK_MEGABYTES} MB: {before:.0f} MB of memory before, {peak:.0f} at most")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="an English collection in BEIR's layout")
    parser.add_argument("--cold", action="store_true", help="start with an empty store")
    arguments = parser.parse_args()
    documents = read_corpus(arguments.collection / "corpus.jsonl")
    queries = harness.unseen_queries(documents, seed=0)

    async with harness.indexed(documents) as (url, index):
        with tempfile.TemporaryDirectory() as empty:
            variables = {"ES_RERANK_CACHE_DIR": empty} if arguments.cold else {}
            with harness.proxy_process(url, **variables) as running:
                engine, proxy = Client(url, index), Client(running.url, index)
                if not arguments.cold:
                    harness.warm(url, index)
                    for query in islice(queries, 1000):
                        proxy.search({"query": matching(query)})
                harness.warm_up_the_jvm(engine, queries)
                searches(read_task(arguments.collection), engine, proxy)
                if not arguments.cold:
                    print(f"Hit rates since the start: {running.hit_rates()}")
                    pass_through(engine, proxy, next(iter(documents)), queries)
                    bulk(Client(running.url, "bulk"), running)


if __name__ == "__main__":
    asyncio.run(main())
