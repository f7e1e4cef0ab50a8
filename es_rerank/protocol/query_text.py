"""Finding what the user typed, by walking the query DSL.

Only clauses that add to the score count. A malformed clause yields nothing here: the engine is
the one to reject it.
"""

import json
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from es_rerank.protocol.body import as_list
from es_rerank.protocol.fields import is_side_field
from es_rerank.protocol.limits import check_query_length
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.query_string import Clause, read_query_string, read_simple_query_string

MAX_QUERY_CHARS = 2048

# Compound queries: the members that score, and the members that only filter.
_CHILDREN = {
    "bool": (("must", "should"), ("filter", "must_not")),
    "boosting": (("positive",), ("negative",)),
    "constant_score": ((), ("filter",)),
    "dis_max": (("queries",), ()),
    "function_score": (("query",), ()),
    "hybrid": (("queries",), ()),
    "nested": (("query",), ()),
    "pinned": (("organic",), ()),
    "rule": (("organic",), ()),
    "script_score": (("query",), ()),
}
# Queries of the form {field: text} or {field: {key: text}}: the key, and whether text is partial.
_PER_FIELD = {
    "common": ("query", False),
    "fuzzy": ("value", False),
    "match": ("query", False),
    "match_bool_prefix": ("query", True),
    "match_phrase": ("query", False),
    "match_phrase_prefix": ("query", True),
    "neural": ("query_text", False),
    "neural_sparse": ("query_text", False),
    "prefix": ("value", True),
    "wildcard": ("value", True),
}


class QueryText(msgspec.Struct, frozen=True):
    text: str
    fuzzy: bool = False
    supplied: bool = False
    """The caller gave it in `ext.es_rerank`, so it need not match the hits word for word."""
    vector: tuple[float, ...] | None = None


@dataclass(slots=True)
class ScoringClauses:
    clauses: list[Clause] = field(default_factory=list)
    note: str | None = None
    """Something that widening changes, which the caller should be told."""

    def text(self, non_text_fields: Container[str] = ()) -> QueryText:
        """The clauses' texts, each said once, leaving out those on keywords, numbers and dates."""
        clauses = [
            clause
            for clause in self.clauses
            if not (clause.fields and all(name in non_text_fields for name in clause.fields))
        ]
        # Beside a search of the main text, a match on a status or a city is a filter in disguise.
        on_main = [c for c in clauses if not c.fields or not all(map(is_side_field, c.fields))]
        clauses = on_main or clauses
        if clauses and all(clause.partial for clause in clauses):
            raise skipped("prefix_query")
        texts, seen = [], set[str]()
        for clause in clauses:
            words = set(re.findall(r"\w+", clause.text.lower()))
            if not words <= seen:
                texts.append(clause.text)
                seen |= words
        if not texts:
            raise skipped("no_query_text")
        return QueryText(" ".join(texts)[:MAX_QUERY_CHARS], any(c.fuzzy for c in clauses))


def read_q(q: str, default_field: str | None) -> ScoringClauses:
    return ScoringClauses(read_query_string(q[:MAX_QUERY_CHARS], _field_names(default_field)))


def read_query(query: Any, is_explicit: bool = False) -> ScoringClauses:
    """If reranking was asked for outright, the query's own idea of order does not stop it."""
    found = ScoringClauses()
    for kind, options, scoring in _walk(query):
        if kind == "knn":
            require_fixed_k(options)
        elif kind == "hybrid" and "pagination_depth" not in options:
            found.note = "hybrid_depth_widened"
        elif scoring and not is_explicit and _chooses_its_own_order(kind, options):
            raise skipped("custom_scoring")
        elif scoring and not is_explicit and _pins_ids(kind, options):
            raise skipped("pinned_ids")
        elif scoring:
            found.clauses += _text_clauses(kind, options)
    return found


def require_fixed_k(knn: Any) -> None:
    """Without `k`, a kNN search finds `size` neighbours, so widening would change its matches."""
    # Elasticsearch puts k beside the field's name, OpenSearch below it.
    places = [knn, *knn.values()] if isinstance(knn, dict) else []
    if not any(isinstance(place, dict) and "k" in place for place in places):
        raise skipped("knn")


def _walk(query: Any) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """Every clause in reading order, and whether it adds to the score."""
    pending = [(query, True)]
    while pending:
        node, scoring = pending.pop()
        if not isinstance(node, dict) or len(node) != 1:
            continue
        [(kind, options)] = node.items()
        if not isinstance(options, dict):
            continue
        yield kind, options, scoring
        scorers, filters = _CHILDREN.get(kind, ((), ()))
        scoring = scoring and options.get("score_mode") != "none"
        children = [
            (child, scoring and member in scorers)
            for member in scorers + filters
            for child in as_list(options.get(member))
        ]
        pending += reversed(children)


def _chooses_its_own_order(kind: str, options: dict[str, Any]) -> bool:
    """Whether the scores are random, or replace the text's score with something else."""
    if kind == "function_score":
        functions = [options, *as_list(options.get("functions"))]
        scripts = [f.get("script_score") for f in functions if isinstance(f, dict)]
        if any(isinstance(function, dict) and "random_score" in function for function in functions):
            return True
        return options.get("boost_mode") == "replace" and not _mentions_score(scripts)
    return kind == "script_score" and not _mentions_score(options.get("script"))


def _mentions_score(scripts: Any) -> bool:
    return re.search(r"\b_score\b", json.dumps(scripts)) is not None


def _pins_ids(kind: str, options: dict[str, Any]) -> bool:
    """Whether a scoring clause lifts documents by id, as one pins hits on OpenSearch."""
    if kind == "constant_score":
        return _selects_ids(options.get("filter"))
    if kind == "function_score":
        functions = as_list(options.get("functions"))
        return any(isinstance(f, dict) and _selects_ids(f.get("filter")) for f in functions)
    return _selects_ids({kind: options})


def _selects_ids(query: Any) -> bool:
    match query:
        case {"ids": _} | {"term": {"_id": _}} | {"terms": {"_id": _}}:
            return True
    return False


def _text_clauses(kind: str, options: dict[str, Any]) -> list[Clause]:
    if kind in _PER_FIELD:
        key, partial = _PER_FIELD[kind]
        clauses = []
        for name, value in options.items():
            details = value if isinstance(value, dict) else {key: value}
            fuzzy = kind == "fuzzy" or _is_fuzzy(details)
            clauses.append(Clause(_text(details.get(key)), (name,), partial, fuzzy))
        return [clause for clause in clauses if clause.text]

    text = _text(options.get("like" if kind == "more_like_this" else "query"))
    fields = _field_names(options.get("fields") or options.get("default_field"))
    match kind:
        case "multi_match" | "combined_fields" | "more_like_this" if text:
            partial = options.get("type") in ("bool_prefix", "phrase_prefix")
            return [Clause(text, fields, partial, _is_fuzzy(options))]
        case "query_string":
            return read_query_string(text, fields)
        case "simple_query_string":
            return read_simple_query_string(text, fields)
    return []


def _text(value: Any) -> str:
    is_text = type(value) in (str, int, float)
    return check_query_length(str(value))[:MAX_QUERY_CHARS] if is_text else ""


def _is_fuzzy(options: dict[str, Any]) -> bool:
    return options.get("fuzziness") not in (None, 0, "0")


def _field_names(fields: Any) -> tuple[str, ...]:
    return tuple(name.partition("^")[0] for name in as_list(fields) if isinstance(name, str))
