"""What all stages share.

A stage takes the scores so far, which start at zero, and returns new ones. What it changes is
its part in a hit's explanation. It is given at least two hits.
"""

import re
import time
from collections.abc import Iterable, Iterator
from enum import Flag, auto
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from es_rerank import metrics
from es_rerank.pipeline.window import Window
from es_rerank.ranking.arrays import Floats

Weight = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Damping = Annotated[float, msgspec.Meta(ge=0, le=0.95)]
Positive = Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=1)]
# A caller has no business with the paths on this machine.
_FILES = ("file", "link")


class Need(Flag):
    NOTHING = 0
    WORDS = auto()
    EMBEDDER = auto()
    VECTORS = auto()
    """A vector for the query and each hit: the embedder's, or those that the index holds."""
    TOKENS = auto()
    CROSS_ENCODER = auto()


def _snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


class Stage(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag=_snake_case):
    needs: ClassVar[Need] = Need.VECTORS

    def apply(self, window: Window, scores: Floats) -> Floats:
        raise NotImplementedError

    def walk(self) -> Iterator["Stage"]:
        """This stage and those inside it."""
        yield self
        for setting in msgspec.structs.astuple(self):
            for inner in setting if isinstance(setting, tuple) else ():
                yield from inner.walk()

    def describe(self) -> str:
        settings = zip(self.__struct_encode_fields__, msgspec.structs.astuple(self), strict=True)
        described = [
            ", ".join(map(Stage.describe, value)) if isinstance(value, tuple) else f"{key}={value}"
            for key, value in settings
            if value is not None and key not in _FILES
        ]
        return f"{self.__struct_config__.tag}({', '.join(described)})"


def run_stages(stages: Iterable[Stage], window: Window) -> list[Floats]:
    """The scores at the start, and after each stage."""
    scores = [np.zeros(len(window))]
    for stage in stages:
        start = time.perf_counter()
        scores.append(stage.apply(window, scores[-1]))
        metrics.stage_seconds(stage.__struct_config__.tag).observe(time.perf_counter() - start)
    return scores


def stage_parts(stages: Iterable[Stage], window: Window) -> Floats:
    """(n, stages): what each stage adds to each hit's score."""
    scores = np.array(run_stages(stages, window))
    return (scores[1:] - scores[:-1]).T
