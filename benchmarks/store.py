"""A million documents beside five thousand: `python -m benchmarks.store`. Needs 9 GB of disk.

Documents are three random words. Their vectors are synthetic, and as large as an abstract's. A
word is equally common in both indices, so a search has as many matches in either.
"""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
from collections import Counter
from contextlib import ExitStack, aclosing, closing
from itertools import chain
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks import harness
from benchmarks.harness import Answer, Client, matching
from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.engine.upstream import Upstream
from es_rerank.models.embedder import LocalEmbedder
from es_rerank.models.preparation import TOKENIZER, prepare
from es_rerank.ranking.vectors import TextVectors, passages_of
from es_rerank.resources import open_store
from es_rerank.settings import Settings

SMALL = 5000
DOCUMENTS_PER_WORD = 200
SEARCHES = 2000


def english_words() -> list[str]:
    folder = prepare(Settings().model, Settings().cache / "models")
    known = Tokenizer.from_file(str(folder / TOKENIZER)).get_vocab()
    return sorted(word for word in known if word.isascii() and word.isalpha() and len(word) > 4)


def fill_store(cache: Path, texts: list[str]) -> None:
    """Two chunks and 128 tokens each, which is what a text of 250 to 500 tokens gets."""
    cache.mkdir()
    (cache / "models").symlink_to(Settings().cache / "models")
    embedder, chance = LocalEmbedder(Settings().model, cache / "models"), np.random.default_rng(0)
    samples = [
        TextVectors(
            passages_of(chance.normal(size=(2, 384))),
            chance.integers(0, 256, (128, 48), np.uint8),
            np.empty(0),
        ).pack()
        for _ in range(4999)
    ]
    with closing(open_store(Settings(cache_dir=str(cache)))) as store:
        for start in range(0, len(texts), len(samples)):
            keys = map(embedder.key, texts[start : start + len(samples)])
            store.put([*zip(keys, samples, strict=False)])


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    large, chance, known = parser.parse_args().documents, random.Random(0), english_words()
    words = {n: chance.sample(known, 3 * n // DOCUMENTS_PER_WORD) for n in (SMALL, large)}
    texts = {n: [f"{' '.join(chance.sample(words[n], 3))} {at}" for at in range(n)] for n in words}
    # The large store has both indices' documents, well mixed.
    stored = {SMALL: texts[SMALL], large: chance.sample([*chain(*texts.values())], SMALL + large)}

    async with (
        harness.indexed({}) as (url, _),
        aclosing(Upstream(Settings(upstream=url))) as engine,
    ):
        with tempfile.TemporaryDirectory() as scratch:
            for size in (SMALL, large):
                documents = {str(at): {"text": text} for at, text in enumerate(texts[size])}
                await create_index(engine, str(size), beir_mapping("standard"), documents)
                fill_store(cache := Path(scratch, str(size)), stored[size])
                each = (cache / "vectors.sqlite").stat().st_size / len(stored[size])
                print(f"A store of {size}: {each:.0f} bytes a document")
            os.sync()
            print("| store | index | memory_max_mb | median ms | own ms | MB | outcomes |")
            # The first pass over a new file is slower under either setting, so it is repeated.
            for memory in (128, 128, 0):
                compare(url, Path(scratch), words, memory, chance)


def compare(
    url: str, scratch: Path, words: dict[int, list[str]], memory: int, chance: random.Random
) -> None:
    """Each side is the size of a store and that of an index. They take turns."""
    large = max(words)
    sides = [(SMALL, SMALL), (large, SMALL), (large, large)]
    answers = {side: list[Answer]() for side in sides}
    with ExitStack() as stack:
        proxies = {}
        for store, index in sides:
            variables = {
                "ES_RERANK_CACHE_DIR": f"{scratch}/{store}",
                "ES_RERANK_MEMORY_MAX_MB": str(memory),
            }
            proxies[store, index] = stack.enter_context(harness.proxy_process(url, **variables))
        # As on a machine that has room for it in the file cache.
        with (scratch / str(large) / "vectors.sqlite").open("rb") as file:
            while file.read(2**24):
                pass
        for _ in range(SEARCHES // 100):
            for (store, index), proxy in proxies.items():
                client = Client(proxy.url, str(index))
                queries = (" ".join(chance.sample(words[index], 4)) for _ in range(100))
                answers[store, index] += (client.search({"query": matching(q)}) for q in queries)
        for (store, index), proxy in proxies.items():
            later = answers[store, index][SEARCHES // 2 :]
            outcomes = dict(Counter(answer.outcome for answer in later))
            total = statistics.median(answer.milliseconds for answer in later)
            own = statistics.median(answer.own_milliseconds for answer in later)
            figures = f"{total:.1f} | {own:.1f} | {proxy.megabytes:.0f} | {outcomes}"
            print(f"| {store} | {index} | {memory} | {figures} |")


if __name__ == "__main__":
    asyncio.run(main())
