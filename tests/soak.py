"""Twenty minutes of searches, with two rounds of faults: `python -m tests.soak COLLECTION`.

Two proxies run side by side. One has local models and the embedded store, and the other has
Redis and a remote cross-encoder. Both reach the engine by two nodes, of which one is a relay that
can be cut. The exit status says whether every search was answered, on time, in flat memory.
"""

import argparse
import asyncio
import os
import resource
import signal
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import uvloop

from benchmarks import harness
from benchmarks.traffic import Traffic, summary
from es_rerank.evaluation.inputs import read_corpus
from es_rerank.settings import Settings
from tests.support.model_server import FAULTS, model_server
from tests.support.processes import FAULTY_COMMAND, configure, megabytes, serving
from tests.support.servers import KeyValueServer, free_port

DEADLINE_MS, ALLOWANCE_MS = 200, 50
RATES = {"local": 20, "shared": 10, "best": 1}
# The caches fill in the first round, if that has ten minutes. Memory must not grow in the second.
COMMON = "memory_max_mb = 16\n"
SHARED = """
[pipelines.quick_best]
stages = [{ type = "engine" }, { type = "cosine" }, { type = "cross_encoder", top = 4 }]
"""


class Relay:
    """A node of the engine, as far as a proxy can tell."""

    def __init__(self, engine_url):
        self.port, self._engine, self._writers = free_port(), engine_url, set()

    async def start(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", self.port)

    def cut(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _connect(self, *near):
        far = await asyncio.open_connection(*self._engine.removeprefix("http://").split(":"))
        await asyncio.gather(self._copy(near[0], far[1]), self._copy(far[0], near[1]))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError, RuntimeError):
            while chunk := await reader.read(2**20):
                writer.write(chunk)
        self._writers.discard(writer)
        writer.close()


@asynccontextmanager
async def between(start, end):
    start()
    yield
    if asyncio.iscoroutine(ending := end()):
        await ending


def faults(local, shared, redis, scorer, relay):
    """Each name, with what starts the fault and what ends it."""

    def nothing():
        pass

    def model(fault):
        files = [proxy.cache / "model-fault" for proxy in (local, shared)]
        return lambda: [file.write_text(fault) for file in files], lambda: [
            file.unlink() for file in files
        ]

    def scoring(fault):
        return lambda: scorer.faults.update({"/rerank": fault}), scorer.faults.clear

    def file_size(limit):
        return lambda: resource.prlimit(local.process.pid, resource.RLIMIT_FSIZE, (limit, -1))

    def corrupt():
        with (local.cache / "vectors.sqlite").open("r+b") as file:
            file.write(os.urandom(10**7))

    def reload(config):
        return lambda: (configure(local.cache, config), local.process.send_signal(signal.SIGHUP))

    def to_redis(number):
        return lambda: redis.process.send_signal(number)

    return {
        "none": (nothing, nothing),
        **{f"model: {fault}": model(fault) for fault in ("slow", "error", "nan")},
        **{f"scorer: {fault}": scoring(fault) for fault in FAULTS},
        "a node is cut off": (relay.cut, relay.start),
        "bad settings": (reload("window = "), reload(COMMON)),
        "Redis freezes": (to_redis(signal.SIGSTOP), to_redis(signal.SIGCONT)),
        "the store is corrupt": (corrupt, nothing),
        "the disk is full": (file_size(0), file_size(-1)),
        "Redis loses everything": (redis.stop, lambda: asyncio.to_thread(redis.start)),
        "none again": (nothing, nothing),
    }


async def soak(traffics, phases, proxies, seconds):
    """Each fault lasts for two thirds of its turn, and the rest is for recovery."""
    everything, memory, turn = [], [], seconds / len(phases) / 2

    async def inject(start, end):
        async with between(start, end):
            await asyncio.sleep(turn * 2 / 3)

    for name, fault in [*phases.items()] * 2:
        streams = (traffic.steady(RATES[kind], turn) for kind, traffic in traffics.items())
        *results, _ = await asyncio.gather(*streams, inject(*fault))
        everything += (samples := [sample for result in results for sample in result])
        memory.append([round(megabytes(proxy.process, "VmRSS")) for proxy in proxies])
        print(f"{name:24}{memory[-1]} MB  own p99 {own_p99(samples):4.0f} ms  {summary(samples)}")

    failed = sum(sample.status != 200 for sample in everything)
    growth = max(
        last / middle for last, middle in zip(memory[-1], memory[len(phases) - 1], strict=True)
    )
    print(f"{len(everything)} searches, {failed} failed. p99 beside the engine's time: ", end="")
    print(f"{own_p99(everything):.0f} ms. Memory grew {growth - 1:.0%} in the second round.")
    return not failed and own_p99(everything) <= DEADLINE_MS + ALLOWANCE_MS and growth < 1.05


def own_p99(samples):
    return harness.percentile([s.milliseconds - s.engine_milliseconds for s in samples], 0.99)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="an English collection in BEIR's layout")
    parser.add_argument("--seconds", type=float, default=1200)
    arguments = parser.parse_args()
    documents = read_corpus(arguments.collection / "corpus.jsonl")
    queries = harness.unseen_queries(documents, seed=0)

    async with harness.indexed(documents) as (url, index):
        with ExitStack() as stack:
            redis, scorer = map(stack.enter_context, (KeyValueServer(), model_server()))
            await (relay := Relay(url)).start()
            remote = f'redis = "{redis.url}"\ncross_encoder_url = "{scorer.url}/rerank"\n'
            proxies = []
            for config, variables in (
                (COMMON, {}),
                (COMMON + remote + SHARED, {"ES_RERANK_REDIS": redis.url}),
            ):
                cache = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                (cache / "models").symlink_to(Settings().cache / "models")
                harness.warm(url, index, ES_RERANK_CACHE_DIR=str(cache), **variables)
                nodes = f"{url},http://127.0.0.1:{relay.port}"
                proxies.append(stack.enter_context(serving(nodes, cache, config, FAULTY_COMMAND)))
            await Traffic(url, index, queries, 100).flat_out(2, 10)  # For the JVM.
            local, shared = proxies
            traffics = {
                "local": Traffic(local.url, index, queries),
                "shared": Traffic(shared.url, index, queries),
                "best": Traffic(shared.url, index, queries, pipeline="quick_best"),
            }
            phases = faults(local, shared, redis, scorer, relay)
            return await soak(traffics, phases, proxies, arguments.seconds)


if __name__ == "__main__":
    sys.exit(not uvloop.run(main()))
