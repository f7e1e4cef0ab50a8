"""Throughput, steady load and overload: `python -m benchmarks.load COLLECTION`.

The engine, the proxy and the client share the machine. No query is sent twice.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

import uvloop

from benchmarks import harness
from benchmarks.traffic import Traffic, summary
from es_rerank.evaluation.inputs import read_corpus

CONNECTIONS = (4, 16)
RATES = (116, 232)
ROUNDS = 3


async def throughput(engine: Traffic, proxy: Traffic, seconds: float) -> None:
    """Turn and turn about, so that both meet the same weather."""
    for connections in CONNECTIONS:
        rounds = [
            [await side.flat_out(connections, seconds / ROUNDS) for side in (engine, proxy)]
            for _ in range(ROUNDS)
        ]
        theirs, ours = (
            [s for samples in side for s in samples] for side in zip(*rounds, strict=True)
        )
        ratio = statistics.median(len(proxied) / len(direct) for direct, proxied in rounds)
        print(
            f"{connections:3} connections, engine {len(theirs) / seconds:5.0f}/s {summary(theirs)}"
        )
        print(f"{'':17}proxy  {len(ours) / seconds:5.0f}/s {summary(ours)}; ratio {ratio:.2f}")


async def overload(url: str, index: str, queries: Iterator[str], seconds: float) -> None:
    for pipeline in ("best", "default"):
        traffic = Traffic(url, index, queries, pipeline=pipeline)
        capacity = len(await traffic.flat_out(4, seconds / 2)) / (seconds / 2)
        # No proxy could pass on ten times `default`'s rate, as the engine could not answer it.
        rate = capacity * (10 if pipeline == "best" else 2)
        print(f"{pipeline}: capacity {capacity:.0f}/s")
        print(f"  {rate:5.0f}/s         {summary(await traffic.steady(rate, seconds))}")
        for connections in (40, 1000):
            samples = await traffic.flat_out(connections, seconds)
            print(
                f"  {connections:5} connections {summary(samples)}; {len(samples) / seconds:.0f}/s"
            )
        print(f"  afterwards      {summary(await traffic.flat_out(2, 3))}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="an English collection in BEIR's layout")
    parser.add_argument("--seconds", type=float, default=30, help="for each figure")
    parser.add_argument("--overload", action="store_true", help="go past capacity instead")
    arguments = parser.parse_args()
    documents, seconds = read_corpus(arguments.collection / "corpus.jsonl"), arguments.seconds
    queries = harness.unseen_queries(documents, seed=0)

    async with harness.indexed(documents) as (url, index):
        harness.warm(url, index)
        with harness.proxy_process(url) as running:
            engine, proxy = Traffic(url, index, queries, 100), Traffic(running.url, index, queries)
            await engine.flat_out(4, 20)  # For the JVM.
            await proxy.flat_out(4, 5)
            if arguments.overload:
                await overload(running.url, index, queries, seconds)
            else:
                await throughput(engine, proxy, seconds)
                for rate in RATES:
                    print(f"A steady {rate}/s: {summary(await proxy.steady(rate, seconds))}")
            print(f"Memory: {running.megabytes:.0f} MB. Hit rates: {running.hit_rates()}")


if __name__ == "__main__":
    uvloop.run(main())
