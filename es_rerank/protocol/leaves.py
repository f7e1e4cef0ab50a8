"""The plain searches that a retriever tree stands on, which either engine can answer."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from es_rerank.protocol.body import Body
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.retrievers import Compound, Json, Knn, Retriever, Standard, filters_of

# What describes all matches, and so is asked for once.
_OVERALL = ("aggs", "aggregations", "suggest", "profile")
_OF_THE_TREE = ("retriever", "from", "size", "min_score")
_KNN_OPTIONS = ("field", "query_vector", "query_vector_builder", "k", "num_candidates")


class Leaf(NamedTuple):
    retriever: Retriever
    window: int
    members: Json
    """Of a search body, with the filters of all the retrievers above it."""


def as_plain_search(body: Body, standard: Standard) -> Body:
    return body.changed(_standard_members(standard, []), without=["retriever"])


def leaves_of(root: Compound, is_elasticsearch: bool, above: Sequence[Json] = ()) -> Iterator[Leaf]:
    filters = [*above, *filters_of(root)]
    for child in root.children:
        if isinstance(child, Compound):
            yield from leaves_of(child, is_elasticsearch, filters)
        elif isinstance(child, Standard):
            yield Leaf(child, root.rank_window_size, _standard_members(child, filters))
        elif isinstance(child, Knn):
            yield Leaf(child, root.rank_window_size, _knn_members(child, filters, is_elasticsearch))


def leaf_search(body: Body, leaf: Leaf, leaves: Sequence[Leaf]) -> Body:
    """A lone leaf also brings the totals and the aggregations."""
    if len(leaves) == 1:
        return body.changed(leaf.members, without=_OF_THE_TREE)
    changes = leaf.members | {"track_total_hits": False}
    if isinstance(highlight := body.values.get("highlight"), dict) and _queries(leaves):
        changes["highlight"] = {"highlight_query": _any_of(_queries(leaves))} | highlight
    return body.changed(changes, without=(*_OF_THE_TREE, *_OVERALL))


def overall_search(body: Body, leaves: Sequence[Leaf]) -> Body:
    """For the totals and the aggregations of several leaves: all that any of them matches."""
    changes: Json = {"size": 0}
    if queries := _queries(leaves):
        changes["query"] = _any_of(queries)
    if neighbours := [leaf.members["knn"] for leaf in leaves if "knn" in leaf.members]:
        changes["knn"] = neighbours
    return body.changed(changes, without=(*_OF_THE_TREE, "highlight", "collapse"))


def _standard_members(standard: Standard, above: Sequence[Json]) -> Json:
    members = _given(standard, ("sort", "search_after", "terminate_after", "collapse", "min_score"))
    if filters := [*above, *filters_of(standard)]:
        must = {"must": standard.query} if standard.query is not None else {}
        return members | {"query": {"bool": must | {"filter": filters}}}
    return members | {"query": {"match_all": {}} if standard.query is None else standard.query}


def _knn_members(knn: Knn, above: Sequence[Json], is_elasticsearch: bool) -> Json:
    filters, members = [*above, *filters_of(knn)], _given(knn, ["min_score"])
    if is_elasticsearch:
        options = _given(knn, (*_KNN_OPTIONS, "similarity", "rescore_vector"))
        return members | {"knn": options | {"filter": filters}}
    if not isinstance(knn.query_vector, list) or knn.similarity is not None:
        raise skipped("retriever")
    options = {"vector": knn.query_vector, "k": knn.k}
    if filters:
        options["filter"] = {"bool": {"filter": filters}}
    return members | {"query": {"knn": {knn.field: options}}}


def _queries(leaves: Sequence[Leaf]) -> list[Json]:
    return [
        {"function_score": {"query": members["query"], "min_score": members["min_score"]}}
        if "min_score" in members
        else members["query"]
        for _, _, members in leaves
        if "query" in members
    ]


def _any_of(queries: list[Json]) -> Json:
    return {"bool": {"should": queries}}


def _given(retriever: Retriever, names: Sequence[str]) -> dict[str, Any]:
    values = msgspec.structs.asdict(retriever)
    return {name: values[name] for name in names if values[name] is not None}
