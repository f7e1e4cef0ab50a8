"""What a model leaves of a text: pooled vectors and one-bit token vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from es_rerank.ranking.arrays import Bits, Floats, Indices

# Sixteen-bit fixed point is finer than float16 for unit vectors, and far quicker to read.
_ONE = 32_767
NOISE = 1e-6
"""A vector that is shorter has no direction but that of rounding errors."""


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
    """The passages of several documents, end to end, with the row at which each one starts."""

    passages: NDArray[np.int16]
    """In fixed point, so that no large array of floats has to pass through the CPU's caches."""
    passage_starts: Indices

    @classmethod
    def unpack(cls, packed: Sequence[bytes], dimensions: int) -> Self:
        row = 2 * dimensions
        rows = b"".join([each[1 : 1 + each[0] * row] for each in packed])
        passages = np.frombuffer(rows, dtype="<i2").reshape(-1, dimensions)
        return cls(passages, _starts(list(map(itemgetter(0), packed))))

    def wholes(self) -> Floats:
        """(n, d) one for each document."""
        return np.asarray(self.passages[self.passage_starts] * (1 / _ONE), np.float64)

    def best_cosines(self, query: Floats) -> Floats:
        """(n,) for each document's best passage, so that an answer deep inside it counts."""
        cosines = np.einsum("pd,d->p", self.passages, query / _ONE)
        return np.maximum.reduceat(cosines, self.passage_starts)

    def chunks_of(self, document: int) -> Floats:
        """(chunks, d), and empty for a document that was read in one piece."""
        start, end = np.append(self.passage_starts, len(self.passages))[document : document + 2]
        return self.passages[start + 1 : end] / _ONE


def unpack_tokens(packed: Sequence[bytes], dimensions: int) -> tuple[Bits, Indices]:
    """The tokens of several documents, end to end, and the row at which each one starts."""
    width = -(-dimensions // 8)
    rows = [memoryview(each)[1 + each[0] * 2 * dimensions :] for each in packed]
    tokens = np.frombuffer(b"".join(rows), dtype=np.uint8).reshape(-1, width)
    return tokens, _starts([len(each) // width for each in rows])


def lengths(vectors: NDArray[np.floating[Any]]) -> Floats:
    """Along the last axis."""
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def unit(vectors: Floats) -> Floats:
    """Scaled to length 1 along the last axis. Mere noise stays near zero."""
    return np.asarray(vectors * (1 / np.maximum(lengths(vectors), NOISE))[..., None])


def passages_of(chunks: Floats) -> Floats:
    """(c, d) one vector for each chunk -> TextVectors.passages."""
    chunks = unit(chunks)
    return np.vstack([unit(chunks.mean(axis=0)), chunks]) if len(chunks) > 1 else chunks


def centred(vectors: Floats) -> Floats:
    """(n, d) without what all have in common, which for a search's hits is the query's topic."""
    return unit(vectors - vectors.mean(axis=0))


def _starts(counts: list[int]) -> Indices:
    return np.fromiter(accumulate(counts, initial=0), np.intp, len(counts))
