"""A real engine, the real command, and a client that times them."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.demo.node import install_opensearch, running_node
from es_rerank.proxy.upstream import Upstream
from es_rerank.settings import Settings

COMMAND = [sys.executable, "-m", "es_rerank"]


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

    def search(self, body: Mapping[str, Any], pipeline: str = "default") -> Answer:
        data = json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "X-Rerank-Pipeline": pipeline}
        start = time.perf_counter()
        self._connection.request("POST", f"/{self._index}/_search", data, headers)
        response = self._connection.getresponse()
        answer = response.read()
        milliseconds = (time.perf_counter() - start) * 1000
        if response.status != 200:
            raise RuntimeError(answer)
        return Answer(milliseconds, answer, response.getheader("X-Rerank", "").split("; pipe")[0])


def matching(text: str) -> dict[str, Any]:
    return {"multi_match": {"query": text, "fields": ["title", "text"], "tie_breaker": 0.5}}


@asynccontextmanager
async def indexed(documents: Mapping[str, Any]) -> AsyncIterator[tuple[str, str]]:
    """The URL of a new local OpenSearch, and the name of an index of the documents on it."""
    async with running_node(await install_opensearch()) as url:
        index = f"benchmark-{uuid.uuid4().hex}"
        async with aclosing(Upstream(Settings(upstream=url))) as engine:
            await create_index(engine, index, beir_mapping("english"), documents)
        yield url, index


@contextmanager
def proxy_process(engine: str, *arguments: str, **variables: str) -> Iterator[str]:
    command = [*COMMAND, "serve", "--upstream", engine, "--port", "0", *arguments]
    env = os.environ | variables
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = process.stderr or ()
            yield next(m[1] for line in lines if (m := re.search(r"Ready on (\S+),", line)))
        finally:
            process.terminate()


def warm(engine: str, index: str, **variables: str) -> None:
    command = [*COMMAND, "warm", index, "--upstream", engine]
    subprocess.run(command, env=os.environ | variables, check=True)
