"""A learning curve: `python -m benchmarks.learning COLLECTION...`.

Labels come from the train split, and nDCG@10 is on the test split. Every training query is
pseudo-labelled. Below all, a figure is the mean of several random draws of labelled queries.
"""

import argparse
import asyncio
import random
import statistics
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import harness
from es_rerank.evaluation.inputs import read_corpus
from es_rerank.evaluation.task import read_task
from es_rerank.learning import training
from es_rerank.learning.cases import Case, Labels, Source, collect
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.pipeline.stages.stage import stage_parts
from es_rerank.ranking.fusion import best_first
from es_rerank.ranking.learning import fit
from es_rerank.settings import Settings

LABELLED = (20, 50)
DRAWS = 20


def curve(name: str, train: list[Case], test: list[Case]) -> None:
    teacher = BUILT_IN["default"]
    pseudo, real = training.examples(train, teacher)
    features = [stage_parts(training.FEATURES, case.window) for case in test]

    def quality(count: int, alpha: float, seed: int) -> float:
        weights = fit(pseudo, random.Random(seed).sample(real, count), alpha)
        orders = (best_first(each @ weights).tolist() for each in features)
        return statistics.fmean(map(Case.quality, test, orders))

    default = statistics.fmean(
        case.quality(best_first(training.scorer_of(teacher)(case)).tolist()) for case in test
    )
    print(f"{name}: {len(test)} test queries, on which default has {default:.4f}")
    print(f"| 0 | | {quality(0, training.ALPHA, 0):.4f} |")
    for count, draws in (*((count, DRAWS) for count in LABELLED), (len(real), 1)):
        alone, mixed = (
            [quality(count, a, seed) for seed in range(draws)] for a in (0, training.ALPHA)
        )
        wins = sum(ours > theirs for ours, theirs in zip(mixed, alone, strict=True))
        means = f"{statistics.fmean(alone):.4f} | {statistics.fmean(mixed):.4f}"
        print(f"| {count} | {means} | mixed wins {wins} of {draws}; its worst is {min(mixed):.4f}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="+", type=Path, help="BEIR folders with a train split")
    needs = training.needs_of(BUILT_IN["default"])
    for folder in parser.parse_args().collections:
        async with harness.indexed(read_corpus(folder / "corpus.jsonl")) as (url, index):
            tasks = [read_task(folder, split=split) for split in ("train", "test")]
            settings, source = Settings(upstream=url), Source(index)
            sides = [await collect(settings, t, Labels(t.grades), source, needs) for t in tasks]
        curve(folder.name, *sides)


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        asyncio.run(main())
