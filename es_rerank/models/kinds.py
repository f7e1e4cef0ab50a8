"""The two kinds of model, wherever they run. Their methods block, and any thread may call them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec

from es_rerank.errors import Problem
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.vectors import TextVectors

Pair = tuple[str, str]
"""A query and a document."""

MAX_CHUNKS = 16
CHARS_PER_TOKEN = 4
"""About right for English, and good enough to size a batch."""


class Model(ABC):
    batch_tokens: int
    """How many tokens are worth giving it in one call."""
    lanes: int | None = None
    """How many calls are worth making at once, if not one for each core."""

    def can_read(self, query: str, documents: Sequence[str]) -> bool:
        return True


class Embedder(Model):
    queue = "documents"
    """The name of its work in logs and metrics."""

    def __init__(self, identity: object, max_chars: int) -> None:
        """`identity` is all that decides a text's vectors, and `max_chars` is how much it reads."""
        self._key_prefix = hashlib.sha256(msgspec.json.encode(identity)).digest()
        self._max_chars = max_chars

    def key(self, document: str) -> bytes:
        """Names the document's vectors: a hash of the model and of the text that it reads."""
        return hashlib.sha256(self._key_prefix + document[: self._max_chars].encode()).digest()[:16]

    @abstractmethod
    def embed_queries(self, texts: Sequence[str]) -> list[TextVectors]: ...

    @abstractmethod
    def embed_documents(self, texts: Sequence[str]) -> Sequence[TextVectors | None]:
        """None for one that cannot be had at present."""

    def sif_cosines(self, query: str, documents: Sequence[str], a: float) -> Floats:
        """From the model's word vectors alone, without running it."""
        raise Problem("The stage sif needs the word vectors of a local model.")


class CrossEncoder(Model):
    @abstractmethod
    def score(self, pairs: Sequence[Pair]) -> list[float]:
        """The logit of each pair's relevance."""
