"""What a stage may know about the hits that it ranks."""

from dataclasses import dataclass
from functools import cached_property

from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.vectors import DocumentVectors, TextVectors


@dataclass
class Window:
    """The hits in the engine's order. Vectors are there if any stage says that it needs them."""

    engine_scores: Floats
    _query: TextVectors | None = None
    _packed: list[bytes] | None = None

    @property
    def query(self) -> TextVectors:
        assert self._query is not None
        return self._query

    @cached_property
    def documents(self) -> DocumentVectors:
        assert self._packed is not None
        return DocumentVectors.unpack(self._packed, len(self.query.pooled))

    @cached_property
    def similarities(self) -> Floats:
        """(n, n) cosines between documents."""
        return self.documents.pooled @ self.documents.pooled.T
