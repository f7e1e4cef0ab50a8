"""What a model leaves of a text: pooled vectors and one-bit token vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from es_rerank.ranking.arrays import Bits, Floats, Indices

# Sixteen-bit fixed point is finer than float16 for unit vectors, and far quicker to read.
_ONE = 32_767


@dataclass(frozen=True, slots=True)
class TextVectors:
    passages: Floats
    """(p, d) of unit length: the whole text and then, if it has several, each of its chunks."""
    tokens: Bits
    """(t, b)"""
    weights: Floats
    """(t,) how much each token matters when the text is a query."""

    @classmethod
    def from_vector(cls, vector: Floats | Sequence[float]) -> Self:
        """For a vector that was made elsewhere, and so has no tokens."""
        return cls.from_chunks(np.array([vector], dtype=np.float64))

    @classmethod
    def from_chunks(cls, chunks: Floats) -> Self:
        return cls(passages_of(chunks), np.empty((0, 0), dtype=np.uint8), np.empty(0))

    @property
    def nbytes(self) -> int:
        return self.passages.nbytes + self.tokens.nbytes + self.weights.nbytes

    @property
    def pooled(self) -> Floats:
        return np.asarray(self.passages[0])

    def pack(self) -> bytes:
        """The stored form: p in one byte, the passages in fixed point, the token bits."""
        passages = np.round(self.passages * _ONE).astype("<i2").tobytes()
        return bytes([len(self.passages)]) + passages + self.tokens.tobytes()


@dataclass(frozen=True, slots=True)
class DocumentVectors:
    """The vectors of several documents, end to end, with the row at which each one starts."""

    passages: Floats
    passage_starts: Indices
    tokens: Bits
    token_starts: Indices

    @classmethod
    def unpack(cls, packed: Sequence[bytes], dimensions: int) -> Self:
        width = -(-dimensions // 8)
        split = [(memoryview(each), 1 + each[0] * 2 * dimensions) for each in packed]
        passages = np.frombuffer(b"".join([each[1:at] for each, at in split]), dtype="<i2")
        tokens = np.frombuffer(b"".join([each[at:] for each, at in split]), dtype=np.uint8)
        return cls(
            passages.reshape(-1, dimensions) * (1 / _ONE),
            _starts([each[0] for each in packed]),
            tokens.reshape(-1, width),
            _starts([(len(each) - at) // width for each, at in split]),
        )

    def best_cosines(self, query: Floats) -> Floats:
        """(n,) for each document's best passage, so that an answer deep inside it counts."""
        return np.maximum.reduceat(self.passages @ query, self.passage_starts)

    def chunks_of(self, document: int) -> Floats:
        """(chunks, d), and empty for a document that was read in one piece."""
        start, end = np.append(self.passage_starts, len(self.passages))[document : document + 2]
        return self.passages[start + 1 : end]


def unit(vectors: Floats) -> Floats:
    """Scaled to length 1 along the last axis. What is only rounding noise stays near zero."""
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-6)[..., None])


def passages_of(chunks: Floats) -> Floats:
    """(c, d) one vector for each chunk -> TextVectors.passages."""
    chunks = unit(chunks)
    return np.vstack([unit(chunks.mean(axis=0)), chunks]) if len(chunks) > 1 else chunks


def centred(vectors: Floats) -> Floats:
    """(n, d) without what all have in common, which for a search's hits is the query's topic."""
    return unit(vectors - vectors.mean(axis=0))


def _starts(counts: list[int]) -> Indices:
    return np.cumsum([0, *counts[:-1]])
