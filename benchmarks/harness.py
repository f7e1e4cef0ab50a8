"""A real engine, the real command, and a client that times them."""

import http.client
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.demo.node import install_opensearch, running_node
from es_rerank.engine.upstream import Upstream
from es_rerank.settings import Settings

COMMAND = [sys.executable, "-m", "es_rerank"]


@dataclass(frozen=True)
class Answer:
    milliseconds: float
    body: bytes
    outcome: str
    own_milliseconds: float
    """Those that the proxy says were not the engine's."""

    @property
    def ids(self) -> list[str]:
        return [hit["_id"] for hit in json.loads(self.body)["hits"]["hits"]]


class Client:
    """One kept-alive connection. Timing stops at the last byte, before any parsing."""

    def __init__(self, url: str, index: str) -> None:
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"))
        self._index = index

    def search(self, body: Mapping[str, Any], pipeline: str = "default") -> Answer:
        return self.send("POST", "/_search", json.dumps(body).encode(), pipeline)

    def send(self, method: str, path: str, data: bytes | None = None, pipeline: str = "") -> Answer:
        headers = {"Content-Type": "application/json"}
        headers |= {"X-Rerank-Pipeline": pipeline} if pipeline else {}
        start = time.perf_counter()
        self._connection.request(method, f"/{self._index}{path}", data, headers)
        response = self._connection.getresponse()
        answer = response.read()
        milliseconds = (time.perf_counter() - start) * 1000
        if response.status != 200:
            raise RuntimeError(answer)
        outcome = response.getheader("X-Rerank", "").split("; pipe")[0]
        own = response.getheader("Server-Timing", "=0").rpartition("=")[2]
        return Answer(milliseconds, answer, outcome, float(own))


def matching(text: str) -> dict[str, Any]:
    return {"multi_match": {"query": text, "fields": ["title", "text"], "tie_breaker": 0.5}}


def unseen_queries(documents: Mapping[str, Any], seed: int) -> Iterator[str]:
    """Runs of twelve words from the documents, about as long as SciFact's queries. None repeats."""
    chance, seen = random.Random(seed), set[str]()
    texts = [document["text"].split() for document in documents.values()]
    while True:
        words = chance.choice(texts)
        start = chance.randrange(max(len(words) - 12, 1))
        if (query := " ".join(words[start : start + 12])) and query not in seen:
            seen.add(query)
            yield query


@asynccontextmanager
async def indexed(
    documents: Mapping[str, Any], analyzer: str = "english"
) -> AsyncIterator[tuple[str, str]]:
    """The URL of a new local OpenSearch, and the name of an index of the documents on it."""
    async with running_node(await install_opensearch()) as url:
        index = f"benchmark-{uuid.uuid4().hex}"
        async with aclosing(Upstream(Settings(upstream=url))) as engine:
            await create_index(engine, index, beir_mapping(analyzer), documents)
        yield url, index


@dataclass(frozen=True)
class ProxyProcess:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def megabytes(self) -> float:
        """Resident memory, with any workers'."""
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        pages = (Path(f"/proc/{each}/statm").read_text().split()[1] for each in (pid, *children))
        return sum(map(int, pages)) * os.sysconf("SC_PAGE_SIZE") / 1e6

    def hit_rates(self) -> str:
        with urllib.request.urlopen(f"{self.url}/_rerank/metrics") as response:
            pattern = r'lookups_total\{cache="(\w+)",result="(\w+)"\} (\S+)'
            counts = {(c, r): float(n) for c, r, n in re.findall(pattern, response.read().decode())}
        rates = {
            cache: (hits := counts.get((cache, "hit"), 0)) / (hits + counts.get((cache, "miss"), 0))
            for cache, _ in counts
        }
        return ", ".join(f"{cache} {rate:.0%}" for cache, rate in sorted(rates.items()))


@contextmanager
def proxy_process(engine: str, *arguments: str, **variables: str) -> Iterator[ProxyProcess]:
    command = [*COMMAND, "serve", "--upstream", engine, "--port", "0", *arguments]
    with (
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(command, env=os.environ | variables, stderr=output) as process,
    ):
        log = Path(output.name)
        try:
            while not (ready := re.search(r"Ready on (\S+),", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.1)
            yield ProxyProcess(ready[1], process, log)
        finally:
            process.terminate()


def warm(engine: str, index: str, *arguments: str, **variables: str) -> None:
    command = [*COMMAND, "warm", index, "--upstream", engine, *arguments]
    subprocess.run(command, env=os.environ | variables, check=True)


def warm_up_the_jvm(engine: Client, queries: Iterator[str]) -> None:
    """A cold one would flatter every ratio."""
    for query in islice(queries, 6000):
        engine.search({"query": matching(query), "size": 100})


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]
