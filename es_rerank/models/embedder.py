"""Text to vectors, on ONNX Runtime.

Each text runs alone, unpadded and on one thread. That wastes no work on padding, and it makes a
text's vectors independent of its neighbours: dynamic int8 takes its scales from the whole input.
Parallelism comes from calling an Embedder on several threads.
"""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from es_rerank.errors import Problem
from es_rerank.models import preparation
from es_rerank.models.source import Recipe
from es_rerank.models.vocabulary import Vocabulary
from es_rerank.ranking.maxsim import sign_bits
from es_rerank.ranking.vectors import TextVectors

# No ordinary text has longer tokens on average, so the rest need not be hashed or tokenised.
_MAX_CHARS_PER_TOKEN = 10


class Embedder:
    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self._recipe = recipe
        self._max_chars = recipe.max_tokens * _MAX_CHARS_PER_TOKEN
        self._tokenizer = Tokenizer.from_file(str(folder / preparation.TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(recipe.max_tokens)
        self._session = _open_session(folder / preparation.GRAPH)
        self._inputs = {each.name for each in self._session.get_inputs()}
        self._output = [self._session.get_outputs()[0].name]
        digest = (folder / preparation.DIGEST).read_bytes()
        self._key_prefix = hashlib.sha256(digest + msgspec.json.encode(recipe)).digest()
        self.vocabulary = Vocabulary(self._tokenizer.get_vocab())
        self.dimensions = len(self.embed_query("ready").pooled)

    def key(self, document: str) -> bytes:
        """Names the document's vectors: a hash of the model and of the text that it reads."""
        return hashlib.sha256(self._key_prefix + document[: self._max_chars].encode()).digest()[:16]

    def embed_query(self, text: str) -> TextVectors:
        return self._embed(self._recipe.query_prompt, text)

    def embed_document(self, text: str) -> TextVectors:
        return self._embed(self._recipe.document_prompt, text)

    def _embed(self, prompt: str, text: str) -> TextVectors:
        text = prompt + text[: self._max_chars]
        encoding = self._tokenize(text)
        ids = np.array(encoding.ids, dtype=np.int64)
        feed = {
            "input_ids": ids[None],
            "attention_mask": np.ones_like(ids[None]),
            "token_type_ids": np.zeros_like(ids[None]),
        }
        tokens = self._session.run(self._output, {name: feed[name] for name in self._inputs})[0][0]
        if not np.isfinite(tokens).all():
            raise ArithmeticError("the model gave a value that is not finite")

        # The prompt's tokens, with the opening special token but not the closing one.
        prompt_length = len(self._tokenize(prompt).ids) - 1 if prompt else 0
        pooled = self._pool(tokens, 0 if self._recipe.pools_prompt else prompt_length)
        is_content = np.logical_not(encoding.special_tokens_mask)
        is_content[:prompt_length] = False
        if is_content.any():
            ids, tokens = ids[is_content], tokens[is_content]
        merged = _merge_repeats(ids, tokens)
        weights = np.linalg.norm(merged, axis=1).astype(np.float64)
        return TextVectors(pooled / np.linalg.norm(pooled), sign_bits(merged), weights)

    def _tokenize(self, text: str) -> Any:
        return self._tokenizer.encode(text.lower() if self._recipe.lowercase else text)

    def _pool(self, tokens: NDArray[np.float32], start: int) -> NDArray[np.float64]:
        match self._recipe.pooling:
            case "mean":
                pooled = tokens[start:].mean(axis=0)
            case "max":
                pooled = tokens[start:].max(axis=0)
            case "cls":
                pooled = tokens[0]
            case "lasttoken":
                pooled = tokens[-1]
        return np.asarray(pooled, dtype=np.float64)


def load_embedder(
    name: str, cache: Path, query_prompt: str | None = None, document_prompt: str | None = None
) -> Embedder:
    """Prompts that are given replace the model's own."""
    try:
        folder = preparation.prepare(name, cache)
        recipe = msgspec.json.decode((folder / preparation.RECIPE).read_bytes(), type=Recipe)
        prompts = {"query_prompt": query_prompt, "document_prompt": document_prompt}
        given = {key: prompt for key, prompt in prompts.items() if prompt is not None}
        return Embedder(folder, msgspec.structs.replace(recipe, **given))
    except Problem:
        raise
    except Exception as error:  # The libraries report a damaged file with a bare Exception.
        raise Problem(f"The model {name!r} could not be loaded: {error}") from error


def _open_session(graph: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Memory plans are made per input shape, and nearly every text has a new one.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(
        graph,
        options,
        providers=["CPUExecutionProvider"],
        # The fused kernel is several times slower than the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )


def _merge_repeats(ids: NDArray[np.int64], tokens: NDArray[np.float32]) -> NDArray[np.float32]:
    """One summed vector per distinct token. It halves storage and matching, and ranks as well."""
    distinct, which = np.unique(ids, return_inverse=True)
    membership = which == np.arange(len(distinct))[:, None]
    return np.asarray(membership.astype(np.float32) @ tokens)
