"""Many searches at once, from a client that is light enough to share the cores."""

import asyncio
import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.harness import matching, percentile

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_OUTCOME = re.compile(rb"X-Rerank: (\w+)(?:; reason=(\w+))?")
_ENGINE_TIME = re.compile(rb"engine;dur=([\d.]+)")

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True, slots=True)
class Sample:
    due: float
    milliseconds: float
    """From when the search was due, so that a stall counts against all that it delays."""
    engine_milliseconds: float
    status: int
    """0 if the connection broke."""
    outcome: str


class Traffic:
    def __init__(
        self,
        url: str,
        index: str,
        queries: Iterator[str],
        size: int = 10,
        pipeline: str = "default",
    ) -> None:
        self._host, self._port = url.removeprefix("http://").split(":")
        self._queries, self._size = queries, size
        self._head = (
            f"POST /{index}/_search HTTP/1.1\r\nHost: {self._host}\r\n"
            f"X-Rerank-Pipeline: {pipeline}\r\nContent-Type: application/json\r\n"
        ).encode()
        self._idle: list[Connection] = []

    async def flat_out(self, connections: int, seconds: float) -> list[Sample]:
        """Each connection asks again as soon as it has its answer."""
        end, samples = time.monotonic() + seconds, []

        async def keep_asking() -> None:
            while (now := time.monotonic()) < end:
                samples.append(await self._search(now))

        await asyncio.gather(*(keep_asking() for _ in range(connections)))
        self._hang_up()
        return samples

    async def steady(self, rate: float, seconds: float) -> list[Sample]:
        """Searches come at random moments, `rate` a second, however slow the answers are."""
        chance, searches = random.Random(0), []
        due = start = time.monotonic()
        while (due := due + chance.expovariate(rate)) < start + seconds:
            await asyncio.sleep(due - time.monotonic())
            searches.append(asyncio.create_task(self._search(min(due, time.monotonic()))))
        samples = await asyncio.gather(*searches)
        self._hang_up()
        return samples

    async def _search(self, due: float) -> Sample:
        body = json.dumps({"query": matching(next(self._queries)), "size": self._size}).encode()
        try:
            if self._idle:
                reader, writer = self._idle.pop()
            else:
                reader, writer = await asyncio.open_connection(self._host, self._port, limit=2**20)
            writer.write(b"%sContent-Length: %d\r\n\r\n%s" % (self._head, len(body), body))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(_LENGTH.findall(head)[0]))
        except (OSError, asyncio.IncompleteReadError):
            return Sample(due, (time.monotonic() - due) * 1000, 0, 0, "broken connection")
        milliseconds = (time.monotonic() - due) * 1000
        self._idle.append((reader, writer))
        outcome = (
            b" ".join(filter(None, found.groups())) if (found := _OUTCOME.search(head)) else b""
        )
        engine = float(found[1]) if (found := _ENGINE_TIME.search(head)) else 0
        return Sample(due, milliseconds, engine, int(head[9:12]), outcome.decode())

    def _hang_up(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()


def summary(samples: Sequence[Sample]) -> str:
    times = [sample.milliseconds for sample in samples]
    outcomes = Counter(s.outcome if s.status == 200 else f"FAILED {s.status}" for s in samples)
    shares = ", ".join(f"{name} {n}" for name, n in outcomes.most_common() if name)
    return (
        f"median {percentile(times, 0.5):6.1f} ms, p99 {percentile(times, 0.99):6.1f} ms  {shares}"
    )
