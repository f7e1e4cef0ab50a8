"""What a model leaves of a text: a pooled vector and one-bit token vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from es_rerank.ranking.arrays import Bits, Floats, Indices


@dataclass(frozen=True, slots=True)
class TextVectors:
    pooled: Floats
    """(d,) of unit length."""
    tokens: Bits
    """(t, b), t >= 1."""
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
    """(t, b) every document's tokens, end to end."""
    starts: Indices
    """(n,) where each document begins in `tokens`."""

    @classmethod
    def unpack(cls, packed: Sequence[bytes], dimensions: int) -> Self:
        split, width = 2 * dimensions, -(-dimensions // 8)
        pooled = np.frombuffer(b"".join([each[:split] for each in packed]), dtype="<f2")
        tokens = np.frombuffer(
            b"".join([memoryview(each)[split:] for each in packed]), dtype=np.uint8
        )
        counts = np.array([(len(each) - split) // width for each in packed])
        return cls(
            pooled.reshape(-1, dimensions).astype(np.float64),
            tokens.reshape(-1, width),
            np.cumsum(counts) - counts,
        )
