"""What a model leaves of a text: a pooled vector and one-bit token vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from es_rerank.ranking.arrays import Bits, Floats, Indices
from es_rerank.ranking.maxsim import words_per_token


@dataclass(frozen=True, slots=True)
class TextVectors:
    pooled: Floats
    """(d,) of unit length."""
    tokens: Bits
    """(t, w), t >= 1."""
    weights: Floats
    """(t,) how much each token matters when the text is a query."""

    def pack(self) -> bytes:
        """The stored form of a document: d little-endian float16 values, then the token bits."""
        return self.pooled.astype("<f2").tobytes() + self.tokens.tobytes()


@dataclass(frozen=True, slots=True)
class DocumentVectors:
    """The vectors of several documents, laid out for matrix arithmetic."""

    pooled: Floats
    """(n, d)"""
    tokens: Bits
    """(t, w) every document's tokens, end to end."""
    starts: Indices
    """(n,) where each document begins in `tokens`."""

    @classmethod
    def unpack(cls, packed: Sequence[bytes], dimensions: int) -> Self:
        split, words = 2 * dimensions, words_per_token(dimensions)
        pooled = np.frombuffer(b"".join([each[:split] for each in packed]), dtype="<f2")
        tokens = np.frombuffer(b"".join([each[split:] for each in packed]), dtype=np.uint64)
        counts = np.array([(len(each) - split) // (8 * words) for each in packed])
        return cls(
            pooled.reshape(-1, dimensions).astype(np.float64),
            tokens.reshape(-1, words),
            np.cumsum(counts) - counts,
        )
