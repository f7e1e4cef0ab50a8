"""Text to vectors."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from es_rerank.errors import Problem
from es_rerank.models.runtime import MAX_CHARS_PER_TOKEN, Runtime, loading
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.maxsim import sign_bits
from es_rerank.ranking.sif import sif_cosines
from es_rerank.ranking.vectors import TextVectors, unit

MAX_CHUNKS = 16

# A document keeps the tokens with the longest vectors, which leaves out punctuation and filler.
_KEPT_TOKENS = 96
_KEPT_PER_FURTHER_CHUNK = 32


class Embedder:
    def __init__(self, name: str, cache: Path, max_chunks: int = MAX_CHUNKS, **usage: Any) -> None:
        """`usage` may replace the model's own pooling, query_prompt and document_prompt."""
        with loading(name):
            self._runtime = Runtime(name, cache)
            given = {key: value for key, value in usage.items() if value is not None}
            self._recipe = recipe = msgspec.structs.replace(self._runtime.recipe, **given)
            if recipe.is_classifier:
                raise Problem(f"The model {name!r} is a cross-encoder, and gives no embeddings.")
            self.vocabulary = self._runtime.vocabulary
            self._max_chunks = max_chunks
            self._max_chars = max_chunks * recipe.max_tokens * MAX_CHARS_PER_TOKEN
            identity = msgspec.json.encode([self._runtime.digest, recipe, max_chunks])
            self._key_prefix = hashlib.sha256(identity).digest()
            # The special tokens that go before and after a text.
            frame = self._runtime.tokenizer.encode("a")
            self._opening = frame.ids[: frame.special_tokens_mask.index(0)]
            self._closing = frame.ids[len(self._opening) + frame.special_tokens_mask.count(0) :]
            self._recent_ids = lru_cache(maxsize=1024)(lambda text: np.array(self._ids(text), int))
            self.embed_query("ready")

    def key(self, document: str) -> bytes:
        """Names the document's vectors: a hash of the model and of the text that it reads."""
        return hashlib.sha256(self._key_prefix + document[: self._max_chars].encode()).digest()[:16]

    def embed_query(self, text: str) -> TextVectors:
        return self._embed(self._recipe.query_prompt, text, 1)

    def embed_document(self, text: str) -> TextVectors:
        return self._embed(self._recipe.document_prompt, text, self._max_chunks)

    def sif_cosines(self, query: str, documents: Sequence[str], a: float) -> Floats:
        """From the model's word vectors alone, without running it."""
        ids = [self._recent_ids(text) for text in (query, *documents)]
        return sif_cosines(ids[0], ids[1:], self._runtime.word_vectors, a)

    def _embed(self, prompt: str, text: str, max_chunks: int) -> TextVectors:
        opening = self._opening + (self._ids(prompt.rstrip()) if prompt else [])
        room = max(self._recipe.max_tokens - len(opening) - len(self._closing), 1)
        ids = np.array(self._ids(" " * prompt.endswith(" ") + text)[: room * max_chunks], np.intp)
        # Chunks of equal length: a short last one would match queries for the wrong reasons.
        chunks = np.array_split(ids, -(-len(ids) // room) or 1)
        outputs = [self._runtime.run([*opening, *each.tolist(), *self._closing]) for each in chunks]

        skipped = 0 if self._recipe.pools_prompt or not prompt else len(opening)
        passages = unit(np.array([self._pool(output, skipped) for output in outputs], np.float64))
        if len(passages) > 1:
            passages = np.vstack([unit(passages.mean(axis=0)), passages])
        if len(ids):
            content = [
                out[len(opening) :][: len(c)] for out, c in zip(outputs, chunks, strict=True)
            ]
            kept = _KEPT_TOKENS + _KEPT_PER_FURTHER_CHUNK * (len(chunks) - 1)
            tokens = _distinct_tokens(ids, np.concatenate(content), kept)
        else:
            tokens = outputs[0][:1]
        return TextVectors(
            passages, sign_bits(tokens), np.linalg.norm(tokens, axis=1).astype(float)
        )

    def _ids(self, text: str) -> list[int]:
        text = text[: self._max_chars]
        text = text.lower() if self._recipe.lowercase else text
        # Unlike encode, this releases the GIL and computes no offsets.
        [encoding] = self._runtime.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return list(encoding.ids)

    def _pool(self, tokens: NDArray[np.float32], start: int) -> NDArray[np.float32]:
        match self._recipe.pooling:
            case "mean":
                pooled = tokens[start:].mean(axis=0)
            case "max":
                pooled = tokens[start:].max(axis=0)
            case "cls":
                pooled = tokens[0]
            case "lasttoken":
                pooled = tokens[-1]
        return np.asarray(pooled)


def _distinct_tokens(ids: Indices, tokens: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """One summed vector per distinct token. It halves storage and matching, and ranks as well."""
    order = np.argsort(ids, kind="stable")
    _, firsts, counts = np.unique(ids[order], return_index=True, return_counts=True)
    sums: NDArray[np.float32] = tokens[order[firsts]]
    for row in np.flatnonzero(counts > 1):
        sums[row] = tokens[order[firsts[row] : firsts[row] + counts[row]]].sum(axis=0)
    return sums[np.argsort(-np.linalg.norm(sums, axis=1) / counts, kind="stable")[:most]]
