"""Ranking by pictures: `python -m benchmarks.pictures COLLECTION`. Needs the models extra.

Each document has an `image` in the collection's folder. Half keep their text, and the link is
learnt from those alone, by the real `es-rerank train`. The text of the others is hidden, or
replaced by a stock phrase. Every search ranks all documents, through HTTP.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import aclosing
from itertools import starmap
from pathlib import Path
from typing import Any

from benchmarks import harness
from es_rerank.demo.indexing import beir_mapping, create_index
from es_rerank.engine.upstream import Upstream
from es_rerank.evaluation.metrics import ndcg
from es_rerank.evaluation.task import Task, read_task
from es_rerank.learning.tuning import as_toml
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import POINTWISE
from es_rerank.pipeline.stages.pictures import Pictures
from es_rerank.settings import Settings

SEEDS = (0, 1, 2)
SHARES: dict[str, Any] = {"pictures": 1, "blend": 0.5, "attention": "attention"}


def write_settings(path: Path, link: Path) -> None:
    pipelines = {"text": Pipeline(POINTWISE)} | {
        name: Pipeline((*POINTWISE, Pictures("image", str(link), share)))
        for name, share in SHARES.items()
    }
    path.write_text("".join(starmap(as_toml, pipelines.items())))


def train(url: str, index: str, link: Path) -> None:
    options = ["--pictures", "image", "--index", index, "--output", str(link), "--upstream", url]
    subprocess.run([*harness.COMMAND, "train", *options], check=True)


def measure(task: Task, client: harness.Client, pipeline: str, window: int) -> tuple[float, float]:
    """nDCG@10 and the median time."""
    qualities, times = [], []
    for id_, text in task.queries.items():
        # Every document matches, and by so much that the text's score makes no cliff.
        query = {"bool": {"must": {"match_all": {"boost": 100}}, "should": harness.matching(text)}}
        options = {"window": window, "deadline_ms": 60_000, "query": text}
        answer = client.search({"query": query, "ext": {"es_rerank": options}}, pipeline)
        assert answer.outcome == "applied", answer.outcome
        qualities.append(ndcg(answer.ids, task.grades[id_], 10))
        times.append(answer.milliseconds)
    return statistics.mean(qualities), statistics.median(times)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", type=Path, help="a folder in BEIR's layout, with images")
    folder = parser.parse_args().collection.resolve()
    corpus = [json.loads(line) for line in (folder / "corpus.jsonl").read_bytes().splitlines()]
    task, definition = read_task(folder), beir_mapping("english")
    definition["mappings"]["properties"]["image"] = {"type": "keyword"}
    os.environ["ES_RERANK_PICTURE_FOLDER"] = str(folder)
    results: dict[tuple[str, str], list[tuple[float, float]]] = {}

    async with (
        harness.indexed({}) as (url, _),
        aclosing(Upstream(Settings(upstream=url))) as engine,
    ):
        for seed in SEEDS:
            # Shuffled, as the engine breaks ties by the order of indexing.
            documents = random.Random(seed).sample(corpus, len(corpus))
            kept = set(
                random.Random(seed + 100).sample([d["_id"] for d in corpus], len(corpus) // 2)
            )
            with tempfile.TemporaryDirectory() as scratch:
                link, config = Path(scratch, "link.json"), Path(scratch, "settings.toml")
                for how, stand_in in (("hidden", {}), ("stock phrase", {"title": "Product photo"})):
                    index = f"{how[:5]}-{seed}"
                    sources: dict[str, Any] = {
                        d["_id"]: {"image": d["image"]}
                        | (
                            {"title": d["title"], "text": d["text"]}
                            if d["_id"] in kept
                            else stand_in
                        )
                        for d in documents
                    }
                    await create_index(engine, index, definition, sources)
                    start = time.perf_counter()
                    if how == "hidden":
                        train(url, index, link)
                        write_settings(config, link)
                    harness.warm(url, index, ES_RERANK_CONFIG=str(config))
                    print(f"Training and warming took {time.perf_counter() - start:.0f} s.")
                    with harness.proxy_process(url, "--config", str(config)) as proxy:
                        client = harness.Client(proxy.url, index)
                        for name in ("text", *SHARES):
                            results.setdefault((how, name), []).append(
                                measure(task, client, name, len(corpus))
                            )
                        print(
                            "Window 100:",
                            {n: measure(task, client, n, 100)[1] for n in ("text", "attention")},
                        )
    for (how, name), runs in results.items():
        qualities, times = zip(*runs, strict=True)
        each = ", ".join(f"{quality:.3f}" for quality in qualities)
        mean, median = statistics.mean(qualities), statistics.median(times)
        print(f"| {how} | {name} | {mean:.3f} | {each} | {median:.0f} ms |")


if __name__ == "__main__":
    asyncio.run(main())
