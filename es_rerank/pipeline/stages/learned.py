"""A stage whose weights were fitted by `es-rerank train`, and the file that holds them."""

import logging
import time
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from es_rerank.pipeline.stages.pairwise import Feedback, Smooth, TermFeedback
from es_rerank.pipeline.stages.pointwise import Bm25, Cosine, Engine, Maxsim
from es_rerank.pipeline.stages.stage import Need, Stage, stage_parts
from es_rerank.pipeline.window import Window
from es_rerank.ranking.arrays import Floats

Feature = Engine | Cosine | Maxsim | Bm25 | Feedback | TermFeedback | Smooth

_CHECK_SECONDS = 1.0

log = logging.getLogger(__name__)


class LinearModel(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1]
    version: int
    trained_at: str
    stages: Annotated[tuple[Feature, ...], msgspec.Meta(min_length=1)]
    weights: tuple[Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)], ...]
    """One for each stage's part in the score."""

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.stages):
            raise ValueError("there must be one weight for each stage")

    @classmethod
    def read(cls, path: Path) -> "LinearModel":
        """Raises ValueError with a message that names the file."""
        try:
            return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=cls)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise ValueError(f"cannot read the model {path}: {error}") from None

    def scores(self, window: Window) -> Floats:
        return np.asarray(stage_parts(self.stages, window) @ np.array(self.weights))


class _Watched:
    """A model's file. While it is unreadable, the last good model serves."""

    def __init__(self, path: Path) -> None:
        self._path, self._model = path, LinearModel.read(path)
        self._next_check, self._complaint = 0.0, ""

    def current(self) -> LinearModel:
        if time.monotonic() > self._next_check:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            try:
                newest, self._complaint = LinearModel.read(self._path), ""
            except ValueError as error:
                newest = self._model
                if self._complaint != (complaint := str(error)):
                    log.error("Version %d goes on serving: %s", newest.version, complaint)
                    self._complaint = complaint
            if newest != self._model:
                log.info("Version %d of %s is now serving.", newest.version, self._path)
                self._model = newest
        return self._model


_watched: dict[str, _Watched] = {}


class Learned(Stage, frozen=True):
    needs = Need.VECTORS | Need.TOKENS | Need.WORDS
    file: str

    def __post_init__(self) -> None:
        self.model()

    def model(self) -> LinearModel:
        if self.file not in _watched:
            _watched[self.file] = _Watched(Path(self.file).expanduser())
        return _watched[self.file].current()

    def apply(self, window: Window, scores: Floats) -> Floats:
        return scores + self.model().scores(window)
