"""Embedding and cross-encoding beside the peers: `python -m benchmarks.models COLLECTION`.

All get the same model, length limit (so one chunk), texts and cores. Each peer is shown at the
best of three batch sizes, as on a CPU its default is seldom its best. es_rerank's time includes
making and packing the token vectors, which the peers are not asked for.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import environments, peers
from es_rerank.evaluation.inputs import read_corpus, read_queries
from es_rerank.models.cross_encoder import LocalCrossEncoder
from es_rerank.models.embedder import LocalEmbedder
from es_rerank.ranking.vectors import unit
from es_rerank.settings import Settings

BATCH_SIZES = (32, 8, 1)
DEFAULTS = "sentence-transformers, defaults"

Calls = list[list[Any]]
Timed = tuple[float, list[Any]]
"""Seconds, and outputs."""


def ask_peer(name: str, model: list[str], jobs: list[tuple[int, Calls]]) -> list[Timed]:
    needs = environments.INFINITY if "Infinity" in name else environments.SENTENCE_TRANSFORMERS
    # Its defaults are those of the newest release, which is too new for the other back ends.
    is_plain = name in ("sentence-transformers", "sentence-transformers, bfloat16")
    python = sys.executable if is_plain else environments.environment_with(needs) / "python"
    finished = subprocess.run(
        [python, "-P", peers.__file__, name, *model],
        input="".join(json.dumps(job) + "\n" for job in jobs),
        env=os.environ | environments.QUIET | {"INFINITY_HOME": model[-1]},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        print(f"{name} did not run: {finished.stderr.strip().splitlines()[-1]}")
    lines = [line for line in finished.stdout.splitlines() if line.startswith("[")]
    return [tuple(json.loads(line)) for line in lines] if not finished.returncode else []


def time_ours(work: Callable[[Any], Any], calls: Calls) -> Timed:
    """As in `es-rerank`: a text for each core at a time, and one thread for numpy's BLAS."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(Settings().threads) as pool:
        start = time.perf_counter()
        outputs = [output for call in calls for output in pool.map(work, call)]
        return time.perf_counter() - start, outputs


def agreement(outputs: list[Any], reference: list[Any]) -> float:
    """The mean cosine of vectors, or the rank correlation of scores."""
    ours, theirs = np.array(outputs, float), np.array(reference, float)
    if ours.ndim == 2:
        return float((unit(ours) * unit(theirs)).sum(axis=1).mean())
    return float(np.corrcoef(ours.argsort().argsort(), theirs.argsort().argsort())[0, 1])


def contest(model: list[str], work: Callable[[Any], Any], loads: dict[str, Calls]) -> None:
    jobs = {
        (load, size): (size, calls)
        for load, calls in loads.items()
        for size in (BATCH_SIZES if len(calls[0]) > 1 else BATCH_SIZES[:1])
    }
    rows: dict[str, list[Timed]] = {}
    ours: list[list[Timed]] = []
    for name in peers.PEERS:
        if timed := dict(zip(jobs, ask_peer(name, model, [*jobs.values()]), strict=False)):
            rows.setdefault(DEFAULTS, [timed[load, BATCH_SIZES[0]] for load in loads])
            rows[name] = [min(t for (of, _), t in timed.items() if of == load) for load in loads]
        # After each peer, so that all meet the same weather.
        ours.append([time_ours(work, calls) for calls in loads.values()])
    medians = [
        sorted(rounds, key=lambda t: t[0])[len(ours) // 2] for rounds in zip(*ours, strict=True)
    ]

    print(f"\n| ms for each | {' | '.join(loads)} | agreement |\n{'|---' * (len(loads) + 2)}|")
    for name, row in (rows | {"es_rerank": medians}).items():
        cells = [
            f"{seconds / len(outputs) * 1000:.2f} ({seconds / own[0]:.1f}x)"
            for (seconds, outputs), own in zip(row, medians, strict=True)
        ]
        print(
            f"| {name} | {' | '.join(cells)} | {agreement(row[0][1], rows[DEFAULTS][0][1]):.3f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="a folder in BEIR's layout")
    folder, settings = parser.parse_args().collection, Settings()
    documents = random.Random(0).sample(list(read_corpus(folder / "corpus.jsonl").values()), 256)
    texts = [f"{document['title']}\n{document['text']}".strip() for document in documents]
    titles = [document["title"] or document["text"][:80] for document in documents]
    queries = list(read_queries(folder / "queries.jsonl").values())[:100]
    embedder = LocalEmbedder(settings.model, settings.cache / "models", max_chunks=1)
    scorer = LocalCrossEncoder(settings.cross_encoder, settings.cache / "models")

    def embed(text: str) -> Any:
        [vectors] = embedder.embed_documents([text])
        vectors.pack()
        return vectors.pooled

    with tempfile.TemporaryDirectory() as scratch:
        loads = {"abstract": [texts[:96]], "title": [titles], "lone query": [[q] for q in queries]}
        contest(["embedder", settings.model, "256", f"{scratch}/embedder"], embed, loads)
        pairs = {"pair": [[(queries[0], text) for text in texts[:32]]]}
        model = ["cross-encoder", settings.cross_encoder, "512", f"{scratch}/cross-encoder"]
        contest(model, lambda pair: scorer.score([pair])[0], pairs)


if __name__ == "__main__":
    main()
