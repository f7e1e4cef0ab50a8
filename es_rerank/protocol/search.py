"""Deciding whether a search can be reranked.

A search qualifies only if every part of it is understood, and if asking for more hits changes
nothing but the number of hits. Anything else raises KeepEngineOrder with the reason.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

import msgspec

from es_rerank.protocol.body import Body, as_list
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.paths import index_names
from es_rerank.protocol.query_text import ScoringClauses, read_q, read_query, require_fixed_k

OptIn = Literal["tiebreak_sort", "rescore", "pit"]
"""Searches that can be reranked, but whose callers probably rely on the engine's order."""

_REFUSED = {
    "scroll": "scroll",
    "slice": "scroll",
    "search_after": "search_after",
    "retriever": "retriever",
    "rank": "retriever",
    "sub_searches": "retriever",
    "source": "source_parameter",
}
# What decides which hits there are, and in which order the engine puts them.
_SELECTING = frozenset(
    """analyze_wildcard analyzer collapse default_operator derived df indices_boost knn lenient
    min_score post_filter preference q query rescore routing runtime_mappings search_pipeline
    search_type sort terminate_after""".split()
)
_UNDERSTOOD = _SELECTING | frozenset(
    """_source _source_excludes _source_includes aggregations aggs allow_no_indices
    allow_partial_search_results batched_reduce_size cancel_after_time_interval
    ccs_minimize_roundtrips docvalue_fields error_trace expand_wildcards explain ext fields
    filter_path format from highlight human ignore_throttled ignore_unavailable
    include_named_queries_score index max_concurrent_shard_requests phase_took pit
    pre_filter_shard_size pretty profile request_cache rest_total_hits_as_int script_fields
    seq_no_primary_term size stats stored_fields suggest suggest_field suggest_mode suggest_size
    suggest_text timeout track_scores track_total_hits typed_keys version""".split()
)
_BY_SCORE = {
    json.dumps(key)
    for key in ("_score", "_score:desc", *({"_score": o} for o in ("desc", {"order": "desc"}, {})))
}
_COUNT = re.compile(r"[0-9]{1,9}")


class Search(msgspec.Struct, frozen=True):
    index: str
    params: dict[str, str]
    body: Body
    start: int
    size: int
    scoring: ScoringClauses

    def selection(self) -> bytes:
        """The same for every page of one search, whatever else each page asks to be shown."""
        parts = [
            sorted((name, value) for name, value in given.items() if name in _SELECTING)
            for given in (self.params, self.body.values)
        ]
        return msgspec.json.encode([self.index, parts], order="sorted")


def read_search(
    index: str,
    params: dict[str, str],
    body: Body,
    opted_in: Collection[OptIn] = (),
    *,
    is_tree: bool = False,
) -> Search:
    """A retriever tree has no engine's order to be left in, so only its options matter."""
    values = body.values
    for name in (*params, *values):
        if name not in _UNDERSTOOD:
            raise skipped(_REFUSED.get(name, "unknown_option"))
    for name in ("pit", "rescore"):
        if name in values and name not in opted_in:
            raise skipped(name)
    if values.get("ext"):
        raise skipped("other_extension")
    index = index or params.get("index", "")
    if not is_tree and any(is_system_index(name) for name in index_names(index)):
        raise skipped("system_index")
    if "_none_" in listed("stored_fields", params, values):
        raise skipped("no_stored_fields")
    _require_score_order(params, values, "tiebreak_sort" in opted_in)
    for knn in as_list(values.get("knn")):
        require_fixed_k(knn)

    start, size = read_page(params, values)
    if size == 0 and not is_tree:
        raise skipped("size_zero")
    if "q" in params:
        scoring = read_q(params["q"], params.get("df"))
    else:
        scoring = read_query(values.get("query"), is_explicit=body.wishes is not None)
    return Search(index, params, body, start, size, scoring)


def read_page(params: Mapping[str, str], values: dict[str, Any]) -> tuple[int, int]:
    """`from` and `size`."""
    return _count("from", params, values, 0), _count("size", params, values, 10)


def is_system_index(name: str) -> bool:
    """A leading dot marks the engine's own indices, except those behind a data stream."""
    return name.startswith(".") and not name.startswith(".ds-")


def listed(name: str, params: dict[str, str], values: dict[str, Any]) -> list[Any]:
    """An option's entries from the body, followed by those from the URL."""
    return as_list(values.get(name)) + (params[name].split(",") if name in params else [])


def _count(name: str, params: Mapping[str, str], values: dict[str, Any], default: int) -> int:
    given = [str(place[name]) for place in (values, params) if name in place]
    # Overwriting an odd value would hide the engine's error, or its way of reading the value.
    if not all(map(_COUNT.fullmatch, given)):
        raise skipped("unusual_paging")
    return int(given[-1]) if given else default


def _require_score_order(params: dict[str, str], values: dict[str, Any], tiebreak: bool) -> None:
    if keys := listed("sort", params, values):
        if json.dumps(keys[0]).lower() not in _BY_SCORE:
            raise skipped("sort")
        # With a tiebreak, hits carry sort values that may be used as a cursor.
        if len(keys) > 1 and not tiebreak:
            raise skipped("tiebreak_sort")
