"""Text to vectors, with a local model."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from es_rerank.errors import Problem
from es_rerank.models.gpu import GpuRuntime, quickest
from es_rerank.models.kinds import MAX_CHUNKS, Embedder
from es_rerank.models.runtime import MAX_CHARS_PER_TOKEN, Runtime, Tokens, loading
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.maxsim import sign_bits
from es_rerank.ranking.sif import sif_cosines
from es_rerank.ranking.vectors import TextVectors, lengths, passages_of

# A document keeps the tokens with the longest vectors, which leaves out punctuation and filler.
_KEPT_TOKENS = 96
_KEPT_PER_FURTHER_CHUNK = 32


class LocalEmbedder(Embedder):
    def __init__(
        self,
        name: str,
        cache: Path,
        max_chunks: int = MAX_CHUNKS,
        device: str = "cpu",
        **usage: Any,
    ) -> None:
        """`usage` may replace the model's own pooling, query_prompt and document_prompt."""
        with loading(name):
            self._runtime = Runtime(name, cache)
            given = {key: value for key, value in usage.items() if value is not None}
            self._recipe = recipe = msgspec.structs.replace(self._runtime.recipe, **given)
            if recipe.is_classifier:
                raise Problem(f"The model {name!r} is a cross-encoder, and gives no embeddings.")
            # The device is no part of the identity: what a GPU embeds, a CPU will serve.
            identity = [self._runtime.digest, recipe, max_chunks]
            super().__init__(identity, max_chunks * recipe.max_tokens * MAX_CHARS_PER_TOKEN)
            self._max_chunks = max_chunks
            self._quickest = quickest(name, self._runtime, device)
            self.batch_tokens, self.lanes = self._quickest.batch_tokens, self._quickest.lanes
            # The special tokens that go before and after a text.
            frame = self._runtime.tokenizer.encode("a")
            self._opening = frame.ids[: frame.special_tokens_mask.index(0)]
            self._closing = frame.ids[len(self._opening) + frame.special_tokens_mask.count(0) :]
            self._recent_ids = lru_cache(maxsize=1024)(lambda text: np.array(self._ids(text), int))
            self.embed_queries(["ready"])

    def can_read(self, query: str, documents: Sequence[str]) -> bool:
        return self._runtime.vocabulary.can_read(query, documents)

    def embed_queries(self, texts: Sequence[str]) -> list[TextVectors]:
        return self._embed(self._runtime, self._recipe.query_prompt, texts, 1)

    def embed_documents(self, texts: Sequence[str]) -> list[TextVectors]:
        return self._embed(self._quickest, self._recipe.document_prompt, texts, self._max_chunks)

    def sif_cosines(self, query: str, documents: Sequence[str], a: float) -> Floats:
        ids = [self._recent_ids(text) for text in (query, *documents)]
        return sif_cosines(ids[0], ids[1:], self._runtime.word_vectors, a)

    def _embed(
        self, runtime: Runtime | GpuRuntime, prompt: str, texts: Sequence[str], max_chunks: int
    ) -> list[TextVectors]:
        opening = self._opening + (self._ids(prompt.rstrip()) if prompt else [])
        room = max(self._recipe.max_tokens - len(opening) - len(self._closing), 1)
        space = " " * prompt.endswith(" ")
        chunked = [_chunks(self._ids(space + text)[: room * max_chunks], room) for text in texts]
        framed = [Tokens(opening + chunk + self._closing) for each in chunked for chunk in each]
        outputs = iter(runtime.run(framed))
        skipped = 0 if self._recipe.pools_prompt or not prompt else len(opening)
        return [
            self._vectors(chunks, [*islice(outputs, len(chunks))], len(opening), skipped)
            for chunks in chunked
        ]

    def _vectors(
        self, chunks: list[list[int]], outputs: list[NDArray[np.float32]], first: int, skipped: int
    ) -> TextVectors:
        """A chunk's own tokens begin at `first`, and pooling leaves out `skipped` tokens."""
        pooled = np.array([self._pool(output, skipped) for output in outputs], np.float64)
        if chunks[0]:
            content = [out[first : first + len(c)] for out, c in zip(outputs, chunks, strict=True)]
            kept = _KEPT_TOKENS + _KEPT_PER_FURTHER_CHUNK * (len(chunks) - 1)
            tokens = _distinct_tokens(chain(*chunks), np.concatenate(content), kept)
        else:
            tokens = outputs[0][:1]
        return TextVectors(passages_of(pooled), sign_bits(tokens), lengths(tokens).astype(float))

    def _ids(self, text: str) -> list[int]:
        text = text[: self._max_chars]
        text = text.lower() if self._recipe.lowercase else text
        # Unlike encode, this releases the GIL and computes no offsets.
        [encoding] = self._runtime.tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return list(encoding.ids)

    def _pool(self, tokens: NDArray[np.float32], start: int) -> NDArray[np.float32]:
        match self._recipe.pooling:
            case "mean":
                pooled = tokens[start:].sum(axis=0)  # Only its direction counts.
            case "max":
                pooled = tokens[start:].max(axis=0)
            case "cls":
                pooled = tokens[0]
            case "lasttoken":
                pooled = tokens[-1]
        return np.asarray(pooled)


def _chunks(ids: list[int], room: int) -> list[list[int]]:
    """Of equal length: a short last one would match queries for the wrong reasons."""
    if len(ids) <= room:
        return [ids]
    return [chunk.tolist() for chunk in np.array_split(np.array(ids), -(-len(ids) // room))]


def _distinct_tokens(
    ids: Iterable[int], tokens: NDArray[np.float32], most: int
) -> NDArray[np.float32]:
    """One summed vector per distinct token. It halves storage and matching, and ranks as well."""
    places: dict[int, list[int]] = {}
    for at, id_ in enumerate(ids):
        places.setdefault(id_, []).append(at)
    sums = tokens[[each[0] for each in places.values()]]
    for row, each in enumerate(places.values()):
        if len(each) > 1:
            sums[row] = tokens[each].sum(axis=0)
    if len(sums) <= most:
        return sums
    strengths = lengths(sums) / [len(each) for each in places.values()]
    return sums[np.argsort(-strengths, kind="stable")[:most]]
