"""Reading the window from the engine's response, and cutting the caller's page from it.

Hits move whole, as the engine's bytes. Only `_score`, `_explanation`, `max_score` and `took` are
rewritten, and members that the proxy does not know are kept.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from es_rerank.protocol.body import UNREADABLE, Members, decode_elements, decode_members
from es_rerank.protocol.documents import Values, document_text, main_text, read_values
from es_rerank.protocol.outcome import degraded
from es_rerank.protocol.values import value_at
from es_rerank.protocol.widening import Widening
from es_rerank.ranking.placement import Ranking


class Hit(msgspec.Struct, gc=False):
    index: str = msgspec.field(name="_index", default="")
    id: str = msgspec.field(name="_id", default="")
    routing: str = msgspec.field(name="_routing", default="")
    score: float | None = msgspec.field(name="_score", default=None)
    source: Members = msgspec.field(name="_source", default_factory=dict)
    fields: Members = {}

    @property
    def identity(self) -> str:
        """An id can repeat across indices, and within one under custom routing."""
        return f"{self.index}/{self.id}\0{self.routing}"


class Total(msgspec.Struct):
    value: int = 0


class Hits(msgspec.Struct):
    """For the commands, which read hits without passing them on."""

    hits: list[Hit]
    total: Total = msgspec.field(default_factory=Total)


class _Shards(msgspec.Struct):
    failed: int = 0


_decode_hit = msgspec.json.Decoder(Hit).decode


class WidenedResponse:
    def __init__(self, data: bytes | msgspec.Raw, widening: Widening, window: int) -> None:
        """Raises KeepEngineOrder for an error or a partial failure, which needs a replay."""
        self._widening = widening
        try:
            self._members = decode_members(data)
            self._hits_members = decode_members(self._members["hits"])
            self._raw_hits = decode_elements(self._hits_members["hits"])
            self.hits = [_decode_hit(hit) for hit in self._raw_hits[:window]]
            self._values = [self._read(hit) for hit in self.hits]
            self.texts = [document_text(values) for values in self._values]
            self.field_values = {
                name: [
                    value_at(hit.fields, name) or value_at(hit.source, name) for hit in self.hits
                ]
                for name in widening.extra.names
            }
            shards = msgspec.json.decode(self._members["_shards"], type=_Shards)
        except (*UNREADABLE, KeyError):
            raise degraded("widening_failed") from None
        if shards.failed:
            raise degraded("widening_failed")

    def _read(self, hit: Hit) -> Values:
        is_source = self._widening.reads_source
        members = hit.source if is_source else hit.fields
        return read_values(members, self._widening.fields, is_source=is_source)

    def main_texts(self) -> Iterator[str | None]:
        return map(main_text, self._values)

    def page(self, start: int, size: int, ranking: Ranking | None) -> dict[str, Any]:
        """The response to the caller's own search. Without a ranking it is the engine's."""
        ranks = range(start, min(start + size, len(self._raw_hits)))
        hits: dict[str, Any] = self._hits_members | {"hits": [self._hit(r, ranking) for r in ranks]}
        if ranking and bytes(hits.get("max_score", b"null")) != b"null":
            hits["max_score"] = _as_float32(ranking.scores[0])
        return self._members | {"hits": hits}

    def _hit(self, rank: int, ranking: Ranking | None) -> dict[str, Any]:
        in_window = ranking is not None and rank < len(ranking.order)
        position = ranking.order[rank] if ranking and in_window else rank
        hit: dict[str, Any] = decode_members(self._raw_hits[position])
        self._widening.remove_added(hit)
        if ranking and in_window:
            hit["_score"] = _as_float32(ranking.scores[rank])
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
        return _node(score, f"{moved}, not scored in this search; engine:", [engine_explanation])
    stages = [_node(part, label, []) for label, part in zip(ranking.stages, parts, strict=True)]
    base = _node(
        score - parts.sum(), "base: fits the stages to the engine's scores", [engine_explanation]
    )
    return _node(score, f"{moved}, sum of:", [*stages, base])


def _node(value: float, description: str, details: list[Any]) -> dict[str, Any]:
    return {"value": _as_float32(value), "description": description, "details": details}


def _as_float32(value: float) -> float:
    """Engines score in single precision, and print the shortest digits that identify a score."""
    return float(str(np.float32(value)))
