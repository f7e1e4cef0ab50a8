"""Searching a pipeline's parameters, one at a time."""

import asyncio
import math
import statistics
from collections.abc import Sequence
from typing import Any

import msgspec

from es_rerank.errors import Problem
from es_rerank.learning.cases import Case, Contest
from es_rerank.pipeline.parameters import parameters, with_parameter
from es_rerank.pipeline.pipelines import Pipeline

MIN_QUERIES = 5

_ROUNDS = 3
# Few, coarse values: fine ones would only fit the noise of a small set of queries.
_GRIDS = {
    "weight": (0, 0.1, 0.2, 0.3, 0.45, 0.7, 1),
    "strength": (0, 0.15, 0.3, 0.5),
    "lambda": (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 1),
    "k1": (0.5, 0.9, 1.2, 1.6, 2.2),
    "b": (0.2, 0.4, 0.6, 0.75, 0.9),
}


def tunable(pipeline: Pipeline) -> dict[str, Sequence[float]]:
    grids = {name: _GRIDS.get(name.partition(".")[2]) for name in parameters(pipeline)}
    if not (found := {name: grid for name, grid in grids.items() if grid}):
        raise Problem("The pipeline has no weight, lambda, k1 or b to tune.")
    name, value = next(iter(parameters(pipeline).items()))
    with_parameter(pipeline, name, value)  # It says if the pipeline cannot be changed.
    return dict(found)


async def tune(pipeline: Pipeline, cases: Sequence[Case]) -> tuple[Pipeline, Contest]:
    """The best that was found on two thirds of the judged queries, and how it does on the rest."""
    training, held_out = (
        [c for c in cases if c.is_judged and c.is_held_out == side] for side in (False, True)
    )
    if min(len(training), len(held_out)) < MIN_QUERIES:
        raise Problem(
            f"Tuning needs {MIN_QUERIES} judged queries on each side, and has {len(training)} to "
            f"learn from and {len(held_out)} held out."
        )
    best, qualities = pipeline, [case.quality_of(pipeline) for case in training]
    for _ in range(_ROUNDS):
        before = best
        for name, grid in tunable(pipeline).items():
            tried = (with_parameter(best, name, value) for value in grid)
            scored = [([case.quality_of(each) for case in training], each) for each in tried]
            found, candidate = max(scored, key=lambda each: sum(each[0]))
            if _is_clear_gain(qualities, found):
                best, qualities = candidate, found
            await asyncio.sleep(0)  # For Ctrl-C.
        if best == before:
            break
    sides = ([case.quality_of(each) for case in held_out] for each in (pipeline, best))
    return best, Contest.of(*sides)


def as_toml(name: str, pipeline: Pipeline) -> str:
    definition = msgspec.to_builtins(pipeline)
    stages = "".join(f"  {_inline(stage)},\n" for stage in definition.pop("stages"))
    rest = "".join(f"{key} = {value}\n" for key, value in definition.items() if value is not None)
    return f"[pipelines.{name}]\n{rest}stages = [\n{stages}]\n"


def _is_clear_gain(before: list[float], after: list[float]) -> bool:
    """By more than its standard error."""
    changes = [new - old for old, new in zip(before, after, strict=True)]
    return statistics.fmean(changes) > statistics.stdev(changes) / math.sqrt(len(changes)) + 1e-9


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        given = (f"{key} = {_inline(each)}" for key, each in value.items() if each is not None)
        return f"{{ {', '.join(given)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return msgspec.json.encode(value).decode()
