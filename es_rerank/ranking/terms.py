"""Texts as counts of terms."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Self

import numpy as np
import Stemmer
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from es_rerank.ranking.arrays import Floats, Indices

# Scripts that are written without spaces: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_CACHED_TERMS = 2_000_000
_WORD = re.compile(r"\w{1,100}")
_STOP_WORDS = frozenset(
    """a an and are as at be but by for from has have how if in into is it no not of on or such
    that the their then there these they this to was were what when where which who why will
    with""".split()
)
_stem = lru_cache(maxsize=100_000)(Stemmer.Stemmer("english", 0).stemWord)


def terms(text: str) -> list[str]:
    """Stemmed words without stop words; for unspaced scripts, characters and pairs of them."""
    text, found = text.lower(), []
    if not text.isascii():
        for run in UNSPACED_RUN.findall(text):
            found += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        text = UNSPACED_RUN.sub(" ", text)
    return found + [_stem(word) for word in _WORD.findall(text) if word not in _STOP_WORDS]


@cached(
    LRUCache(_CACHED_TERMS, lambda entry: len(entry[0]) + 30),
    key=lambda text: (hash(text), len(text)),  # The text itself may be far larger than its counts.
    lock=Lock(),
)
def term_counts(text: str) -> tuple[NDArray[np.int64], Floats]:
    """The hash of each distinct term, and how often it occurs."""
    counts = Counter(terms(text))
    hashes = np.fromiter(map(hash, counts), np.int64, len(counts))
    return hashes, np.fromiter(counts.values(), np.float64, len(counts))


@dataclass(frozen=True, slots=True)
class TermMatrix:
    """A sparse matrix of hits by terms, with one entry for each term that a hit has."""

    rows: Indices
    columns: Indices
    counts: Floats
    vocabulary: NDArray[np.int64]
    """The hash of each column's term."""
    lengths: Floats
    """(n,) in terms."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        hashes, counts = zip(*map(term_counts, texts), strict=True)
        vocabulary, columns = np.unique(np.concatenate(hashes), return_inverse=True)
        rows = np.repeat(np.arange(len(texts)), [len(each) for each in hashes])
        entries = np.concatenate(counts)
        lengths = np.bincount(rows, entries, len(texts)).astype(np.float64)
        return cls(rows, columns, entries, vocabulary, lengths)

    def document_frequencies(self) -> Indices:
        return np.bincount(self.columns, minlength=len(self.vocabulary))
