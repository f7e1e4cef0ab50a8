"""A pipeline's numbers by name, as in `mmr.lambda`, for tuning."""

from functools import lru_cache

import msgspec

from es_rerank.errors import Problem
from es_rerank.pipeline.pipelines import Pipeline


def parameters(pipeline: Pipeline) -> dict[str, float]:
    """Of two stages of one kind, only the first has names."""
    found: dict[str, float] = {}
    for stage in msgspec.to_builtins(pipeline.stages):
        for name, value in stage.items():
            if isinstance(value, int | float):
                found.setdefault(f"{stage['type']}.{name}", value)
    return found


@lru_cache(maxsize=256)
def with_parameter(pipeline: Pipeline, parameter: str, value: float) -> Pipeline:
    if type(pipeline) is not Pipeline:
        raise Problem("A pipeline that chooses its stages cannot be tuned.")
    if parameter not in (known := parameters(pipeline)):
        raise Problem(f"The pipeline has no parameter {parameter!r}. It has: {', '.join(known)}")
    kind, _, name = parameter.partition(".")
    definition = msgspec.to_builtins(pipeline)
    stage = next(each for each in definition["stages"] if each["type"] == kind)
    stage[name] = int(value) if value == int(value) else value
    try:
        return msgspec.convert(definition, Pipeline)
    except msgspec.ValidationError as error:
        raise Problem(f"{parameter} cannot be {value:g}: {error}") from None
