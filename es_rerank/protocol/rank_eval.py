"""`_rank_eval`: the engine computes every metric, on searches that give the proxy's order."""

from collections.abc import Sequence

import msgspec
import numpy as np

from es_rerank.protocol.body import Body, read_body
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.response import Hit
from es_rerank.protocol.retrievers import Compound, Json, read_tree

SEARCH_PARAMS = frozenset(
    {"allow_no_indices", "expand_wildcards", "ignore_unavailable", "search_type"}
)

# The engine refuses a rated search that has one of these.
_FORBIDDEN = frozenset({"aggs", "aggregations", "suggest", "highlight", "explain", "profile"})


class _Metric(msgspec.Struct):
    k: int = 10


class _Template(msgspec.Struct):
    id: str
    template: Json


class Evaluation(msgspec.Struct):
    requests: list[Json]
    metric: dict[str, _Metric]
    templates: list[_Template] = []

    @classmethod
    def read(cls, body: Body) -> "Evaluation":
        try:
            evaluation = msgspec.convert(body.values, cls, strict=False)
        except msgspec.ValidationError:
            raise skipped("unreadable_body") from None
        if len(evaluation.metric) != 1 or evaluation.size < 1:
            raise skipped("unreadable_body")
        return evaluation

    @property
    def size(self) -> int:
        return next(iter(self.metric.values())).k

    def search_of(self, request: Json) -> tuple[Body, bool]:
        """The body of a request's search, and whether that is a template."""
        if "request" in request and not request.keys() & {"template_id", "params"}:
            return read_body(msgspec.json.encode(request["request"])), False
        for each in self.templates:
            if each.id == request.get("template_id") and "request" not in request:
                template = {"source" if k == "inline" else k: v for k, v in each.template.items()}
                template = {name: template[name] for name in ("id", "source") if name in template}
                return read_body(
                    msgspec.json.encode(template | {"params": request.get("params")})
                ), True
        raise skipped("unreadable_body")

    def first_page(self, search: Body) -> Body:
        if search.values.keys() & _FORBIDDEN:
            raise skipped("unknown_option")
        size = self.size
        if "retriever" in search.values and isinstance(
            root := read_tree(search.values, {}), Compound
        ):
            size = min(size, root.rank_window_size)
        return search.changed({"size": size, "_source": False})


def pinned(request: Json, hits: Sequence[Hit]) -> Json:
    """The request, with a search that finds these hits and no others, in this order."""
    functions, weight = [], np.float32(np.inf)
    for at, hit in enumerate(hits):
        # The engine would break a tie in its own way, so each weight is a hair below the last.
        least = np.float32((len(hits) - at) * 1e-30)
        weight = min(max(np.float32(hit.score or 0), least), np.nextafter(weight, np.float32(0)))
        functions.append({"filter": _one_of(hit.index, [hit.id]), "weight": float(weight)})
    by_index: dict[str, list[str]] = {}
    for hit in hits:
        by_index.setdefault(hit.index, []).append(hit.id)
    found = {"bool": {"should": [_one_of(index, ids) for index, ids in by_index.items()]}}
    scored = {
        "query": found,
        "functions": functions,
        "score_mode": "first",
        "boost_mode": "replace",
    }
    search = {"query": {"function_score": scored} if hits else {"match_none": {}}}
    kept = {name: value for name, value in request.items() if name not in ("template_id", "params")}
    return kept | {"request": search}


def _one_of(index: str, ids: list[str]) -> Json:
    return {"bool": {"filter": [{"term": {"_index": index}}, {"ids": {"values": ids}}]}}
