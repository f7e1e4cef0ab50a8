"""Relevance and latency through HTTP: `python -m benchmarks.search COLLECTION...`.

Starts OpenSearch, and runs the real `es-rerank warm` and `es-rerank serve` on an empty store.
"""

import argparse
import asyncio
import http.client
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.collection import Collection
from es_rerank.demo.indexing import create_index, mapping
from es_rerank.demo.node import install_opensearch, running_node

COMMAND = [sys.executable, "-m", "es_rerank"]
WARM_UP_SEARCHES = 3000


@dataclass(frozen=True)
class Answer:
    milliseconds: float
    body: bytes
    outcome: str

    @property
    def ids(self) -> list[str]:
        return [hit["_id"] for hit in json.loads(self.body)["hits"]["hits"]]


class Client:
    """One kept-alive connection. Timing stops at the last byte, before any parsing."""

    def __init__(self, url: str, index: str) -> None:
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"))
        self._index = index

    def search(self, text: str, size: int, pipeline: str = "default") -> Answer:
        query = {"multi_match": {"query": text, "fields": ["title", "text"], "tie_breaker": 0.5}}
        body = json.dumps({"query": query, "size": size}).encode()
        headers = {"Content-Type": "application/json", "X-Rerank-Pipeline": pipeline}
        return self.send("POST", "/_search", body, headers)

    def send(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> Answer:
        start = time.perf_counter()
        self._connection.request(method, f"/{self._index}{path}", body, headers)
        response = self._connection.getresponse()
        data = response.read()
        milliseconds = (time.perf_counter() - start) * 1000
        if response.status != 200:
            raise RuntimeError(data)
        outcome = re.sub("; (pipeline|window|ranked)=[^;]*", "", response.getheader("X-Rerank", ""))
        return Answer(milliseconds, data, outcome)


@contextmanager
def proxy_process(engine: str, cache: str) -> Iterator[str]:
    command = [*COMMAND, "serve", "--upstream", engine, "--port", "0"]
    with subprocess.Popen(command, env=_using(cache), stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = process.stderr or ()
            yield next(m[1] for line in lines if (m := re.search(r"Ready on (\S+),", line)))
        finally:
            process.terminate()


def _using(cache: str) -> dict[str, str]:
    return os.environ | {"ES_RERANK_CACHE_DIR": cache}


def measure(collection: Collection, engine_url: str, index: str, cold: bool) -> None:
    with tempfile.TemporaryDirectory() as cache, proxy_process(engine_url, cache) as proxy_url:
        engine, proxy = Client(engine_url, index), Client(proxy_url, index)
        if not cold:
            warm = [*COMMAND, "warm", index, "--upstream", engine_url]
            subprocess.run(warm, env=_using(cache), check=True)
        # A cold JVM would flatter the ratio. These are not the judged queries.
        chance = random.Random(0)
        texts = [document["text"] for document in collection.documents.values()]
        for number in range(WARM_UP_SEARCHES):
            text = " ".join(chance.choice(texts).split()[:10])[:100]
            (engine if cold or number % 10 else proxy).search(text, 100)

        requests = {
            "engine, size 100": lambda text: engine.search(text, 100),
            "engine, size 10": lambda text: engine.search(text, 10),
            "proxy, size 10": lambda text: proxy.search(text, 10),
            "proxy, pipeline off": lambda text: proxy.search(text, 10, "off"),
        }
        answers: dict[str, dict[str, Answer]] = {name: {} for name in requests}
        for query, text in collection.queries.items():
            # In random order, as the first to ask leaves the engine's caches warm for the rest.
            for name in chance.sample(list(requests), len(requests)):
                answers[name][query] = requests[name](text)
        report(collection, answers)


def report(collection: Collection, answers: dict[str, dict[str, Answer]]) -> None:
    print(f"\n{collection.name}: {len(collection.queries)} queries")
    print(f"{'':22}{'nDCG@10':>8}{'median ms':>11}{'p95 ms':>9}{'ratio':>7}")
    unit = statistics.median(a.milliseconds for a in answers["engine, size 100"].values())
    for name, by_query in answers.items():
        ndcg = statistics.mean(collection.ndcg(q, answer.ids) for q, answer in by_query.items())
        times = [answer.milliseconds for answer in by_query.values()]
        median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"{name:22}{ndcg:8.4f}{median:11.2f}{p95:9.2f}{median / unit:7.2f}")
    print(dict(Counter(answer.outcome for answer in answers["proxy, size 10"].values())), "\n")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="+", type=Path, help="folders in BEIR's layout")
    parser.add_argument("--engine", help="the http:// URL of an engine to use instead")
    parser.add_argument("--analyzer", default="english")
    parser.add_argument("--cold", action="store_true", help="leave the store empty at the start")
    arguments = parser.parse_args()

    definition = mapping("beir")
    for field in definition["mappings"]["properties"].values():
        field["analyzer"] = arguments.analyzer
    async with AsyncExitStack() as stack:
        engine = arguments.engine or await stack.enter_async_context(
            running_node(await install_opensearch())
        )
        for folder in arguments.collections:
            collection, index = Collection.read(folder), f"benchmark-{uuid.uuid4().hex}"
            await create_index(f"{engine}/{index}", definition, collection.documents)
            try:
                measure(collection, engine, index, arguments.cold)
            finally:
                Client(engine, index).send("DELETE", "", None, {})


if __name__ == "__main__":
    asyncio.run(main())
