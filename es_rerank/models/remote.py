"""Models on a server of their own, which speaks the API of TEI, Cohere or OpenAI."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
import urllib3

from es_rerank.errors import Problem
from es_rerank.models.kinds import CrossEncoder, Embedder, Pair
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.vectors import TextVectors

T = TypeVar("T")

EmbeddingApi = Literal["tei", "cohere", "openai"]
RerankApi = Literal["tei", "cohere"]

# TEI takes 32 texts and 2 MB by default, and the others take more.
_TEXTS_PER_REQUEST = 32
_CHUNK_CHARS = 1000
_DOCUMENT_CHARS = 4000
_MAX_ANSWER_BYTES = 32 * 2**20
_LANES = 4
_BATCH_TOKENS = 4096
_TIMEOUT = urllib3.Timeout(connect=2, read=15)


@dataclass(frozen=True)
class ModelServer:
    url: str
    model: str
    key: str | None = field(default=None, repr=False)

    def ask(self, request: dict[str, Any], answer_type: type[T]) -> T:
        """Raises Problem, which never quotes the answer, as that may quote the texts."""
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        try:
            response = self._pool.request(
                "POST",
                self.url,
                body=msgspec.json.encode(request),
                headers=headers,
                preload_content=False,
            )
            with response:
                answer = response.read(_MAX_ANSWER_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise self.fault(f"cannot be reached ({type(error).__name__})") from None
        if response.status != 200:
            raise self.fault(f"answered with status {response.status}")
        try:
            return msgspec.json.decode(answer, type=answer_type)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise self.fault("did not answer in the form of the configured API") from None

    def fault(self, what: str) -> Problem:
        address = urllib3.util.parse_url(self.url)._replace(auth=None, query=None)
        return Problem(f"The model server at {address} {what}.")

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        # With no retries, it follows no redirects either.
        return urllib3.PoolManager(maxsize=2 * _LANES, timeout=_TIMEOUT, retries=False)


class _Embedding(msgspec.Struct):
    index: int
    embedding: list[float]


class _OpenAiEmbeddings(msgspec.Struct):
    data: list[_Embedding]


class _CohereVectors(msgspec.Struct):
    vectors: list[list[float]] = msgspec.field(name="float")


class _CohereEmbeddings(msgspec.Struct):
    embeddings: _CohereVectors


class RemoteEmbedder(Embedder):
    """These APIs give one vector for a text, and none for its tokens."""

    batch_tokens = _BATCH_TOKENS
    lanes = _LANES

    def __init__(
        self, server: ModelServer, api: EmbeddingApi, prompts: tuple[str, str], max_chunks: int
    ) -> None:
        """`prompts` go before each query and each document."""
        self._server, self._api = server, api
        self._query_prompt, self._document_prompt = prompts
        self._dimensions: int | None = None
        self._dimensions = len(self.embed_queries(["ready"])[0].pooled)
        identity = [server.model, self._dimensions, self._document_prompt, max_chunks]
        super().__init__(identity, max_chunks * _CHUNK_CHARS)

    def embed_queries(self, texts: Sequence[str]) -> list[TextVectors]:
        vectors = self._embed([self._query_prompt + text for text in texts], "search_query")
        return [TextVectors.from_vector(vector) for vector in vectors]

    def embed_documents(self, texts: Sequence[str]) -> list[TextVectors]:
        chunked = [_chunks(text[: self._max_chars]) for text in texts]
        inputs = [self._document_prompt + chunk for chunks in chunked for chunk in chunks]
        vectors = iter(self._embed(inputs, "search_document"))
        return [TextVectors.from_chunks(np.array([*islice(vectors, len(c))])) for c in chunked]

    def _embed(self, texts: list[str], purpose: str) -> list[Floats]:
        vectors = []
        for some in _requests(texts):
            answered = [np.array(vector) for vector in self._ask(some, purpose)]
            if len(answered) != len(some):
                raise self._server.fault(f"gave {len(answered)} vectors for {len(some)} texts")
            vectors += answered
        size = self._dimensions or len(vectors[0])
        if not all(len(each) == size and 0 < np.abs(each).sum() < 1e30 for each in vectors):
            raise self._server.fault("gave a vector that is empty, or of another length")
        return vectors

    def _ask(self, texts: Sequence[str], purpose: str) -> list[list[float]]:
        ask, named = self._server.ask, {"model": self._server.model}
        match self._api:
            case "tei":
                return ask({"inputs": texts, "truncate": True}, list[list[float]])
            case "cohere":
                request = {"texts": texts, "input_type": purpose, "embedding_types": ["float"]}
                return ask(named | request, _CohereEmbeddings).embeddings.vectors
            case "openai":
                items = ask(named | {"input": texts}, _OpenAiEmbeddings).data
                by_index = {item.index: item.embedding for item in items}
                return [by_index[at] for at in range(len(texts)) if at in by_index]


class _TeiScore(msgspec.Struct):
    index: int
    score: float


class _CohereScore(msgspec.Struct):
    index: int
    relevance_score: float


class _CohereScores(msgspec.Struct):
    results: list[_CohereScore]


class RemoteCrossEncoder(CrossEncoder):
    batch_tokens = _BATCH_TOKENS
    lanes = _LANES

    def __init__(self, server: ModelServer, api: RerankApi) -> None:
        self._server, self._api = server, api
        # Some servers with Cohere's API give logits, where Cohere gives probabilities.
        self._gives_shares = False
        probe = self.score([("rivers", "A list of rivers"), ("rivers", "How to file a tax return")])
        self._gives_shares = api == "cohere" and all(0 <= score <= 1 for score in probe)

    def score(self, pairs: Sequence[Pair]) -> list[float]:
        scores: dict[Pair, float] = {}
        for query in dict.fromkeys(query for query, _ in pairs):
            for documents in _requests([document for q, document in pairs if q == query]):
                logits = self._ask(query, [document[:_DOCUMENT_CHARS] for document in documents])
                if logits.keys() != set(range(len(documents))):
                    raise self._server.fault(f"did not score each of {len(documents)} texts")
                if not all(abs(logit) < 1e6 for logit in logits.values()):
                    raise self._server.fault("gave a score that is out of range")
                scores |= {(query, each): logits[at] for at, each in enumerate(documents)}
        return [scores[pair] for pair in pairs]

    def _ask(self, query: str, documents: list[str]) -> dict[int, float]:
        if self._api == "tei":
            request = {"query": query, "texts": documents, "raw_scores": True, "truncate": True}
            return {each.index: each.score for each in self._server.ask(request, list[_TeiScore])}
        request = {"model": self._server.model, "query": query, "documents": documents}
        results = self._server.ask(request, _CohereScores).results
        as_logit = _logit if self._gives_shares else float
        return {each.index: as_logit(each.relevance_score) for each in results}


def _logit(share: float) -> float:
    return math.log((share + 1e-7) / (1 - share + 1e-7)) if 0 <= share <= 1 else math.inf


def _requests(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    return (texts[at : at + _TEXTS_PER_REQUEST] for at in range(0, len(texts), _TEXTS_PER_REQUEST))


def _chunks(text: str) -> list[str]:
    """Of about equal length, and cut at a space where one is near."""
    count = -(-len(text) // _CHUNK_CHARS) or 1
    marks = (len(text) * number // count for number in range(1, count))
    cuts = [0, *(max(text.rfind(" ", mark - 40, mark), 0) or mark for mark in marks), len(text)]
    return [text[cuts[number] : cuts[number + 1]] for number in range(count)]
