"""Quality against the share of documents stored: `python -m benchmarks.cold COLLECTION...`.

Each search has the default deadline, and finds the store as the first one did: what it embeds is
not kept. So this is the worst case, that of an index too large ever to warm up by itself.
"""

import argparse
import asyncio
import json
import statistics
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import harness
from es_rerank.evaluation.inputs import read_corpus, read_run
from es_rerank.evaluation.metrics import ndcg
from es_rerank.evaluation.task import Task, read_task
from es_rerank.pipeline.filling import Tally, fill
from es_rerank.pipeline.models import Models
from es_rerank.pipeline.reranker import Reranker
from es_rerank.pipeline.window import Window
from es_rerank.protocol.documents import document_text
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.query_text import QueryText
from es_rerank.resources import open_models
from es_rerank.settings import Settings
from es_rerank.storage.vectors import Entries, VectorStore

SHARES = (0, 0.3, 0.7, 1)
_COLOURS = ("#1f77b4", "#d95f02", "#1b9e77", "#7570b3", "#e7298a", "#666666")

Hits = dict[str, float]
"""Scores by id, best first."""


@dataclass
class PartOf:
    """A share of a store's entries, chosen by their hashes. It takes no new ones."""

    store: VectorStore
    share: float
    evicted: int = 0

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self.store.get([key for key in keys if key[0] < self.share * 256])

    def missing(self, keys: Sequence[bytes]) -> set[bytes]:
        return set(keys) - self.get(keys).keys()

    def put(self, entries: Entries) -> None:
        pass

    def close(self) -> None:
        pass


async def first_stage(task: Task, documents: dict[str, dict[str, str]]) -> dict[str, Hits]:
    if task.run:
        run = read_run(task.run)
        return {
            q: dict(sorted(run[q].items(), key=lambda hit: -hit[1])[:100]) for q in task.queries
        }
    analyzer = "english" if next(iter(task.queries.values())).isascii() else "cjk"
    async with harness.indexed(documents, analyzer) as (url, index):
        engine, found = harness.Client(url, index), {}
        for id_, text in task.queries.items():
            answer = json.loads(engine.search({"query": harness.matching(text), "size": 100}).body)
            found[id_] = {hit["_id"]: hit["_score"] for hit in answer["hits"]["hits"]}
        return found


async def rerank(reranker: Reranker, query: str, hits: Hits, texts: dict[str, str]) -> list[str]:
    settings, ids = Settings(), list(hits)
    job = reranker.begin(
        settings.pipeline_named("default"), QueryText(query), settings.deadline_ms / 1000
    )
    window = Window(query, [texts[id_] for id_ in ids], np.array([*hits.values()]))
    try:
        return [ids[at] for at in (await reranker.rank(job, window)).ranking.order] if ids else []
    except KeepEngineOrder:
        return ids


async def gains(folder: Path, full: Models) -> list[float]:
    """Over the first stage, at each share."""
    task, documents = read_task(folder), read_corpus(folder / "corpus.jsonl")
    texts = {i: document_text({k: [v] for k, v in each.items()}) for i, each in documents.items()}
    async for _ in fill(full, list(texts.values()), Tally()):
        pass
    found = await first_stage(task, documents)
    baseline = statistics.mean(ndcg(list(found[q]), task.grades[q], 10) for q in found)
    means, times = [], []
    for share in SHARES:
        async with aclosing(
            Reranker(Models(full.shelf, PartOf(full.store, share), full.budget))
        ) as r:
            scores = []
            for id_, query in task.queries.items():
                start = time.perf_counter()
                scores.append(ndcg(await rerank(r, query, found[id_], texts), task.grades[id_], 10))
                times.append((time.perf_counter() - start) * 1000)
        means.append(statistics.mean(scores))
    cells = " | ".join(f"{mean:.3f}" for mean in (baseline, *means))
    print(
        f"| {task.name} | {cells} | {harness.percentile(times, 0.99):.0f} | {max(times):.0f} |",
        flush=True,
    )
    return [mean - baseline for mean in means]


def plot(lines: dict[str, list[float]]) -> str:
    top = np.ceil(max(map(max, lines.values())) * 20) / 20

    def place(share: float, gain: float) -> tuple[float, float]:
        return 60 + 420 * share, round(250 - 210 * gain / top, 1)

    def label(x: float, y: float, text: str, more: str = 'text-anchor="middle"') -> str:
        return f'<text x="{x}" y="{y}" {more}>{escape(text)}</text>'

    shapes = ['<rect width="620" height="300" fill="white"/>']
    shapes += [label(270, 20, "Gain in nDCG@10 over BM25, within the default deadline")]
    shapes += [label(270, 290, "Share of documents that have vectors")]
    shapes += [label(place(share, 0)[0], 268, f"{share:.0%}") for share in SHARES]
    for gain in np.arange(0, top + 0.01, 0.05):
        _, y = place(0, gain)
        shapes += [f'<path d="M60 {y}H480" stroke="#ddd"/>', label(36, y + 4, f"{gain:.2f}")]
    by_end = sorted(lines.items(), key=lambda line: -line[1][-1])
    free = 0.0  # The names stack, so that they never overlap.
    for (name, line), colour in zip(by_end, _COLOURS, strict=False):
        points = [place(share, gain) for share, gain in zip(SHARES, line, strict=True)]
        path = " ".join(f"{x},{y}" for x, y in points)
        free = max(points[-1][1] + 4, free + 14)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points]
        shapes.append(label(490, free, name, f'fill="{colour}"'))
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 620 300" width="620"'
    return "\n".join(
        [f'<svg {frame} font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"]
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="+", type=Path, help="folders in BEIR's layout")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    print(f"| | BM25 | {' | '.join(f'{share:.0%}' for share in SHARES)} | p99 ms | most ms |")
    with threadpool_limits(1, "blas"):
        async with open_models(Settings()) as full:
            lines = {folder.name: await gains(folder, full) for folder in arguments.collections}
    if arguments.plot:
        arguments.plot.write_text(plot(lines))


if __name__ == "__main__":
    asyncio.run(main())
