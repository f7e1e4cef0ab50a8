"""The stage that looks at pictures, and the learnt link from their vectors to those of texts."""

from functools import cached_property
from typing import Literal

import numpy as np

from es_rerank.errors import Problem
from es_rerank.pipeline.model_files import ModelFile
from es_rerank.pipeline.stages.stage import Need, Positive, Share, Stage
from es_rerank.pipeline.window import Window
from es_rerank.protocol.values import FieldName
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.attention import attention, distinctness, fuse, picture_scores
from es_rerank.ranking.fusion import z_scores
from es_rerank.ranking.vectors import unit

# A text of so many letters says half as much as a long one.
_TELLING_LETTERS = 8


class Link(ModelFile, frozen=True, kw_only=True):
    picture_model: str | None
    """None if the pictures' vectors came from the index."""
    text_model: str
    """A hash of all that decides its vectors."""
    centre: tuple[float, ...]
    matrix: bytes
    """(picture dimensions, text dimensions), in little-endian float32."""
    trial_matrix: bytes = b""
    """The same, learnt without the held-out pairs, for a fair contest with the next version."""

    def __post_init__(self) -> None:
        if not (self.centre and self.matrix) or len(self.matrix) % (4 * len(self.centre)):
            raise ValueError("the matrix must have a row for each dimension of the centre")

    def mapped(self, pictures: Floats) -> Floats:
        """(n, text dimensions). A row of zeros, for no picture, stays one."""
        if pictures.shape[1] != len(self.centre):
            raise Problem("The link was learnt for other pictures' vectors. Train it again.")
        return unit((pictures - self.centre) @ self._matrix) * pictures.any(axis=1, keepdims=True)

    @cached_property
    def _matrix(self) -> Floats:
        return np.frombuffer(self.matrix, "<f4").reshape(len(self.centre), -1).astype(np.float64)


class Pictures(Stage, frozen=True):
    """Fuses the scores so far, which are the text's, with how well each picture fits the query."""

    needs = Need.VECTORS
    field: FieldName
    link: str | None = None
    share: Share | Literal["attention"] = "attention"
    temperature: Positive = 4.0

    def __post_init__(self) -> None:
        if self.link:
            Link.serving(self.link)

    def apply(self, window: Window, scores: Floats) -> Floats:
        if (seen := window.pictures) is None or not seen.any():
            return scores
        text, shown = z_scores(scores), self._scores(window, seen)
        has_picture = seen.any(axis=1)
        if self.share != "attention":
            weights = np.where(has_picture, self.share, 0.0)
        else:
            letters = np.array([sum(map(str.isalpha, each[:200])) for each in window.texts])
            telling = letters / (letters + _TELLING_LETTERS) * distinctness(window.vectors)
            sides = np.column_stack([text, shown]), np.column_stack([telling, distinctness(seen)])
            weights = attention(*sides, self.temperature)[:, 1] * has_picture
        # Back on the scale of the scores so far, unless those say nothing.
        return np.asarray(
            scores + (fuse(text, shown, weights) - text) * (scores.std() if text.any() else 1)
        )

    def _scores(self, window: Window, seen: Floats) -> Floats:
        if not self.link:
            if window.picture_query is None or len(window.picture_query) != seen.shape[1]:
                raise Problem("These pictures need a `link`, or a picture_model that reads text.")
            return picture_scores(seen, window.picture_query)
        link = Link.serving(self.link)
        assert window.embedder and window.query_vectors
        if link.text_model != window.embedder.key("").hex():
            raise Problem("The link was learnt for another text model.")
        if window.picture_model and link.picture_model not in (None, window.picture_model):
            raise Problem("The link was learnt for another picture_model.")
        return picture_scores(link.mapped(seen), window.query_vectors.pooled)
