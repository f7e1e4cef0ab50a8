"""A retriever tree's hits, and the page that is cut from them."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec

from es_rerank.protocol.body import decode_members
from es_rerank.protocol.response import WidenedResponse, as_float32, explanation
from es_rerank.protocol.search import Search

_LARGEST_FLOAT32 = 3.4e38


class Found(msgspec.Struct, frozen=True):
    """A hit of a leaf, on its way up the tree."""

    response: WidenedResponse
    position: int
    identity: str
    score: float | None
    steps: tuple[tuple[float, str], ...] = ()
    """Each score that it has had since, and why."""

    def value(self, field: str) -> Any:
        return self.response.field_values.get(field, [None] * (self.position + 1))[self.position]

    def rescored(self, score: float, why: str) -> Self:
        score = min(float(score), _LARGEST_FLOAT32)
        return msgspec.structs.replace(self, score=score, steps=(*self.steps, (score, why)))

    def served(self) -> dict[str, Any]:
        hit = self.response.hit(self.position)
        if self.steps:
            hit["_score"] = as_float32(self.steps[-1][0])
            hit.pop("sort", None)
        for score, why in self.steps if "_explanation" in hit else ():
            hit["_explanation"] = explanation(score, f"es_rerank: {why}", [hit["_explanation"]])
        return hit


def found_in(response: WidenedResponse) -> list[Found]:
    pairs = zip(response.identities(), response.hits, strict=True)
    return [Found(response, at, identity, hit.score) for at, (identity, hit) in enumerate(pairs)]


def tree_page(
    search: Search, responses: Sequence[WidenedResponse], hits: list[Found], has_cut: bool
) -> dict[str, Any]:
    """The last response has the totals and the aggregations. The window is all that is paged."""
    values = search.body.values
    if isinstance(least := values.get("min_score"), int | float):
        hits, has_cut = [hit for hit in hits if (hit.score or 0) >= least], True
    if isinstance(collapse := values.get("collapse"), dict):
        hits = _collapsed(hits, str(collapse.get("field")))

    page = responses[-1].page(0, 0, None)
    for other in (response.page(0, 0, None) for response in responses if response.is_partial):
        page |= {name: other[name] for name in ("timed_out", "_shards") if name in other}
    listed = page["hits"]
    listed["hits"] = [hit.served() for hit in hits[search.start : search.start + search.size]]
    best = hits[0].score if hits and search.size else None
    listed["max_score"] = None if best is None else as_float32(best)
    if has_cut and "total" in listed:
        is_object = bytes(listed["total"]).startswith(b"{")
        listed["total"] = {"value": len(hits), "relation": "eq"} if is_object else len(hits)
    return page


def _collapsed(hits: list[Found], field: str) -> list[Found]:
    """Each leaf has collapsed its own hits, but two leaves may have chosen different ones."""
    best: dict[bytes, Found] = {}
    for hit in hits:
        fields = decode_members(hit.response.hit(hit.position).get("fields", b"{}"))
        best.setdefault(bytes(fields.get(field, b"")), hit)
    return list(best.values())
