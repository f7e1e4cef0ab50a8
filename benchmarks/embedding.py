"""Embedding speed beside sentence-transformers: `python -m benchmarks.embedding COLLECTION`.

Both get the same model, length limit (so one chunk), texts and cores. es_rerank's time includes
making and packing the token vectors, which sentence-transformers is not asked for.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer
from threadpoolctl import threadpool_limits

from es_rerank.evaluation.inputs import read_corpus, read_queries
from es_rerank.models.embedder import Embedder
from es_rerank.settings import Settings

DOCUMENTS = 300
ROUNDS = 3


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="a folder in BEIR's layout")
    folder = parser.parse_args().collection
    documents = random.Random(0).sample(
        list(read_corpus(folder / "corpus.jsonl").values()), DOCUMENTS
    )
    texts = [f"{document['title']}\n{document['text']}".strip() for document in documents]
    titles = [document["title"] or document["text"][:80] for document in documents]
    queries = list(read_queries(folder / "queries.jsonl").values())

    settings = Settings()
    ours = Embedder(settings.model, settings.cache / "models", max_chunks=1)
    theirs = SentenceTransformer(settings.model, device="cpu")

    def embed_documents(batch: list[str]) -> None:
        # As in `es-rerank`, which gives numpy's BLAS one thread.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(settings.threads) as pool:
            list(pool.map(lambda text: ours.embed_document(text).pack(), batch))

    contests: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        f"{len(texts)} documents": (lambda: theirs.encode(texts), lambda: embed_documents(texts)),
        f"{len(titles)} titles": (lambda: theirs.encode(titles), lambda: embed_documents(titles)),
        f"{len(queries)} queries, singly": (
            lambda: [theirs.encode(query) for query in queries],
            lambda: [ours.embed_query(query) for query in queries],
        ),
    }
    print(f"{'':22}{'sentence-transformers':>22}{'es_rerank':>11}{'ratio':>7}")
    for name, sides in contests.items():
        rounds = [[seconds(side) for side in sides] for _ in range(ROUNDS)]
        slow, fast = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"{name:22}{slow * 1000:19.0f} ms{fast * 1000:8.0f} ms{slow / fast:7.1f}")

    pooled = np.array([ours.embed_document(text).pooled for text in texts])
    cosines = (pooled * theirs.encode(texts, normalize_embeddings=True)).sum(axis=1)
    print(f"Cosine between the two: mean {cosines.mean():.4f}, least {cosines.min():.4f}")


if __name__ == "__main__":
    main()
