"""What a stage may know about the hits that it ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from es_rerank.models.kinds import Embedder
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.graph import Graph, similarity_graph
from es_rerank.ranking.terms import TermMatrix
from es_rerank.ranking.vectors import DocumentVectors, TextVectors, centred

_PASSAGE_CHARS = 2000
_LEAD_IN_CHARS = 200


@dataclass
class PairScores:
    """The cross-encoder's scores so far, and the texts that a stage wished it had scores for.

    Stages never wait. The reranker scores what they wish for, and runs the pipeline again.
    """

    known: dict[str, float] = field(default_factory=dict)
    wanted: list[str] = field(default_factory=list)


class Window(msgspec.Struct, frozen=True, dict=True):
    """Hits in the engine's order. The optional parts are there if a stage says it needs them."""

    query: str
    texts: Sequence[str]
    engine_scores: Floats
    fields: Mapping[str, Sequence[Any]] = {}
    """For each field that a stage names, every hit's value, or None."""
    embedder: Embedder | None = None
    query_vectors: TextVectors | None = None
    packed: Sequence[bytes | None] | None = None
    pairs: PairScores = msgspec.field(default_factory=PairScores)
    pictures: Floats | None = None
    """(n, d) of unit length, with zeros for a hit that has none."""
    picture_query: Floats | None = None
    picture_model: str | None = None
    hits_above: int = 0
    """How many hits of the search are sure to stay above these."""
    has_fences: bool = True
    """False if the caller has asked for reranking outright, so that any hit may move."""
    wants_verdicts: bool = False
    """Scores are the model's own, and are not fitted to the engine's."""

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, positions: Indices, hits_above: int = 0) -> Self:
        chosen = positions.tolist()
        return replace(
            self,
            texts=[self.texts[at] for at in chosen],
            engine_scores=self.engine_scores[positions],
            fields={name: [values[at] for at in chosen] for name, values in self.fields.items()},
            packed=self.packed and [self.packed[at] for at in chosen],
            pictures=None if self.pictures is None else self.pictures[positions],
            hits_above=self.hits_above + hits_above,
        )

    def passage(self, at: int) -> str:
        """As much of a hit as a cross-encoder reads: its title and its best chunk."""
        text = self.texts[at]
        if len(text) <= _PASSAGE_CHARS or not (self.packed and self.query_vectors):
            return text
        chunks = self.documents.chunks_of(at)
        if len(chunks) <= 2 or not (best := int((chunks @ self.query_vectors.pooled).argmax())):
            return text
        # Chunks have equal numbers of tokens, so about equal numbers of characters.
        start = max(len(text) * best // len(chunks) - _LEAD_IN_CHARS, 0)
        title = text[: min(start, _LEAD_IN_CHARS)].partition("\n")[0]
        return f"{title}\n{text[start : start + _PASSAGE_CHARS]}"

    @cached_property
    def terms(self) -> TermMatrix:
        return TermMatrix.of(self.texts)

    @cached_property
    def documents(self) -> DocumentVectors:
        assert self.packed and self.query_vectors
        return DocumentVectors.unpack([*filter(None, self.packed)], len(self.query_vectors.pooled))

    @cached_property
    def vectors(self) -> Floats:
        """(n, d) one for each whole document."""
        return self.documents.wholes()

    @cached_property
    def centred(self) -> Floats:
        return centred(self.vectors)

    @cached_property
    def graph(self) -> Graph:
        return similarity_graph(self.vectors)
