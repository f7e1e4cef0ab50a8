"""Reading the window from the engine's response, and cutting the caller's page from it.

Hits move whole, as the engine's bytes. Only `_score`, `_explanation`, `max_score` and `took` are
rewritten, and members that the proxy does not know are kept.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any, Generic, TypedDict, TypeVar

import msgspec
import numpy as np

from es_rerank.protocol.body import UNREADABLE, Document, decode_members
from es_rerank.protocol.documents import document_texts, main_text, read_values
from es_rerank.protocol.fields import prefixes
from es_rerank.protocol.outcome import KeepEngineOrder, degraded
from es_rerank.protocol.values import ValueFields, value_at
from es_rerank.protocol.widening import Widening
from es_rerank.ranking.placement import Ranking

T = TypeVar("T")

_REJECTED = re.compile(rb'"status"\s*:\s*40[0134]\s*}\s*$')


class Rejected(KeepEngineOrder):
    """The fault lies with this request, so it says nothing of the search's other pages."""


class Hit(msgspec.Struct, gc=False):
    index: str = msgspec.field(name="_index", default="")
    id: str = msgspec.field(name="_id", default="")
    routing: str = msgspec.field(name="_routing", default="")
    score: float | None = msgspec.field(name="_score", default=None)
    source: Document = msgspec.field(name="_source", default_factory=dict)
    fields: Document = {}


class Total(msgspec.Struct):
    value: int = 0


class Hits(msgspec.Struct):
    """For reading hits without passing them on."""

    hits: list[Hit]
    total: Total = msgspec.field(default_factory=Total)


class HitsAnswer(msgspec.Struct):
    hits: Hits


class _Shards(msgspec.Struct):
    failed: int = 0


class _Listed(msgspec.Struct, Generic[T]):
    hits: list[T]


class _Answer(msgspec.Struct, Generic[T]):
    hits: _Listed[T]


_decode_raw_hits = msgspec.json.Decoder(_Answer[msgspec.Raw]).decode


@lru_cache(maxsize=256)
def _decoder(keys: frozenset[str] | None, extra: ValueFields) -> Callable[[bytes], _Answer[Hit]]:
    """Reads only these members of each document, and skips the others without decoding them."""
    kind: Any = Hit
    if keys is not None:
        wanted = dict.fromkeys(keys.union(*map(prefixes, extra.names)), Any)
        part = TypedDict("part", wanted, total=False)  # type: ignore[misc]
        source: Any = msgspec.field(name="_source", default_factory=dict)
        kind = msgspec.defstruct(
            "Hit", [("source", part, source), ("fields", part, {})], bases=(Hit,)
        )
    return msgspec.json.Decoder(_Answer[kind]).decode


def _without(data: bytes, hits: list[msgspec.Raw]) -> bytes:
    """The answer with its hits cut out, so that reading the rest need not pass over them again."""
    if not hits:
        return data
    start = data.index(hits[0])
    last = data.index(hits[-1], start + sum(map(len, hits[:-1])))
    return data[:start] + data[last + len(hits[-1]) :]


class WidenedResponse:
    def __init__(
        self,
        data: bytes | msgspec.Raw,
        widening: Widening,
        window: int | None,
        *,
        may_be_partial: bool = False,
    ) -> None:
        """Raises KeepEngineOrder for an error or a partial failure, which needs a replay."""
        self._widening = widening
        fields, is_source = widening.fields, widening.reads_source
        data = bytes(data)
        try:
            self._raw_hits = _decode_raw_hits(data).hits.hits
            self._members = decode_members(_without(data, self._raw_hits))
            self._hits_members = decode_members(self._members["hits"])
            decode = _decoder(fields.prefixes if fields else None, widening.extra)
            self.hits = decode(data).hits.hits[:window]
            self._documents = list(map(attrgetter("source" if is_source else "fields"), self.hits))
            self.texts = document_texts(self._documents, fields, is_source=is_source)
            self.field_values = {
                name: [
                    value_at(hit.fields, name) or value_at(hit.source, name) for hit in self.hits
                ]
                for name in widening.extra.names
            }
            shards = msgspec.json.decode(self._members["_shards"], type=_Shards)
        except (*UNREADABLE, KeyError):
            failure = Rejected if _REJECTED.search(data[-50:]) else KeepEngineOrder
            raise failure(degraded("widening_failed").outcome) from None
        self.is_partial = (
            bool(shards.failed) or bytes(self._members.get("timed_out", b"")) == b"true"
        )
        is_cut = not bytes(self._hits_members["hits"]).strip(b"[] \t\r\n")
        if not is_cut or (shards.failed and not may_be_partial):
            raise degraded("widening_failed")

    def main_texts(self) -> Iterator[str | None]:
        fields, is_source = self._widening.fields, self._widening.reads_source
        return (main_text(read_values(d, fields, is_source=is_source)) for d in self._documents)

    def identities(self) -> list[str]:
        """An id can repeat across indices, and within one under custom routing."""
        return list(map("\0".join, map(attrgetter("index", "id", "routing"), self.hits)))

    def page(self, start: int, size: int, ranking: Ranking | None) -> dict[str, Any]:
        """The response to the caller's own search. Without a ranking it is the engine's."""
        ranks = range(start, min(start + size, len(self._raw_hits)))
        hits: dict[str, Any] = self._hits_members | {"hits": [self._hit(r, ranking) for r in ranks]}
        if ranking and bytes(hits.get("max_score", b"null")) != b"null":
            hits["max_score"] = as_float32(ranking.scores[0])
        return self._members | {"hits": hits}

    def hit(self, position: int) -> dict[str, Any]:
        """As the caller would have had it from the engine."""
        hit: dict[str, Any] = decode_members(self._raw_hits[position])
        self._widening.remove_added(hit)
        return hit

    def _hit(self, rank: int, ranking: Ranking | None) -> dict[str, Any]:
        in_window = ranking is not None and rank < len(ranking.order)
        hit = self.hit(ranking.order[rank] if ranking and in_window else rank)
        if ranking and in_window:
            hit["_score"] = as_float32(ranking.scores[rank])
            if "_explanation" in hit:
                hit["_explanation"] = _explain(ranking, rank, hit["_explanation"])
        return hit


def add_to_took(response: dict[str, Any], seconds: float) -> None:
    if "took" in response:
        response["took"] = int(bytes(response["took"])) + round(seconds * 1000)


def _explain(ranking: Ranking, rank: int, engine_explanation: msgspec.Raw) -> dict[str, Any]:
    score, parts = ranking.scores[rank], ranking.parts[rank]
    moved = f"es_rerank: rank {rank + 1}, from the engine's rank {ranking.order[rank] + 1}"
    if np.isnan(parts).all():
        return explanation(
            score, f"{moved}, not scored in this search; engine:", [engine_explanation]
        )
    stages = [
        explanation(part, label, []) for label, part in zip(ranking.stages, parts, strict=True)
    ]
    base = explanation(
        score - parts.sum(), "base: fits the stages to the engine's scores", [engine_explanation]
    )
    return explanation(score, f"{moved}, sum of:", [*stages, base])


def explanation(value: float, description: str, details: list[Any]) -> dict[str, Any]:
    return {"value": as_float32(value), "description": description, "details": details}


def as_float32(value: float) -> float:
    """Engines score in single precision, and print the shortest digits that identify a score."""
    return float(str(np.float32(value)))
