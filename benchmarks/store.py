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
from contextlib import ExitStack, aclosing, closing
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks import harness
from benchmarks.harness import Client, matching
from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.models.embedder import LocalEmbedder
from es_rerank.models.preparation import TOKENIZER, prepare
from es_rerank.proxy.upstream import Upstream
from es_rerank.ranking.vectors import TextVectors, passages_of
from es_rerank.resources import open_store
from es_rerank.settings import Settings

SMALL = 5000
DOCUMENTS_PER_WORD = 200
SEARCHES = 1500


def english_words() -> list[str]:
    folder = prepare(Settings().model, Settings().cache / "models")
    known = Tokenizer.from_file(str(folder / TOKENIZER)).get_vocab()
    return sorted(word for word in known if word.isascii() and word.isalpha() and len(word) > 4)


def fill_store(cache: Path, texts: list[str]) -> None:
    """Two chunks and 128 tokens each, which is what a text of 250 to 500 tokens gets."""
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
            store.put(
                [
                    *zip(
                        map(embedder.key, texts[start : start + len(samples)]),
                        samples,
                        strict=False,
                    )
                ]
            )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    sizes, chance, known = (SMALL, parser.parse_args().documents), random.Random(0), english_words()
    words = {size: chance.sample(known, 3 * size // DOCUMENTS_PER_WORD) for size in sizes}

    async with (
        harness.indexed({}) as (url, _),
        aclosing(Upstream(Settings(upstream=url))) as engine,
    ):
        with ExitStack() as stack:
            caches = {
                size: Path(stack.enter_context(tempfile.TemporaryDirectory())) for size in sizes
            }
            for size, cache in caches.items():
                (cache / "models").symlink_to(Settings().cache / "models")
                texts = [f"{' '.join(chance.sample(words[size], 3))} {n}" for n in range(size)]
                documents = {str(n): {"text": text} for n, text in enumerate(texts)}
                await create_index(engine, f"of-{size}", beir_mapping("standard"), documents)
                fill_store(cache, texts)
                print(f"{size}: {(cache / 'vectors.sqlite').stat().st_size / size:.0f} bytes each")
            os.sync()
            for memory, is_on_disk in (("128", False), ("0", False), ("128", True)):
                print(f"memory_max_mb = {memory}{', with the file not in memory' * is_on_disk}")
                compare(url, caches, words, memory, is_on_disk)


def compare(
    url: str, caches: dict[int, Path], words: dict[int, list[str]], memory: str, is_on_disk: bool
) -> None:
    chance = random.Random()
    with ExitStack() as stack:
        proxies = {
            size: stack.enter_context(
                harness.proxy_process(
                    url, ES_RERANK_CACHE_DIR=str(cache), ES_RERANK_MEMORY_MAX_MB=memory
                )
            )
            for size, cache in caches.items()
        }
        if is_on_disk:
            with (caches[max(caches)] / "vectors.sqlite").open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        clients = {size: Client(proxy.url, f"of-{size}") for size, proxy in proxies.items()}
        count = SEARCHES // 10 if is_on_disk else 2 * SEARCHES
        rounds = [
            [
                c.search({"query": matching(" ".join(chance.sample(words[size], 4)))})
                for size, c in clients.items()
            ]
            for _ in range(count)
        ]
        for size, answers in zip(caches, zip(*rounds[count // 2 :], strict=True), strict=True):
            median = statistics.median(answer.milliseconds for answer in answers)
            applied = statistics.mean(answer.outcome == "applied" for answer in answers)
            memory = f"{proxies[size].megabytes:.0f} MB"
            print(f"{size:9}: median {median:.2f} ms, {applied:.0%} applied, {memory}")


if __name__ == "__main__":
    asyncio.run(main())
