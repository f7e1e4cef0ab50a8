"""Asking the engine for the whole window, and for its text.

The caller's `_source` setting is never edited. Where it hides the text, the text is requested
through `fields`, and taken out of the hits again afterwards.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from es_rerank.protocol.body import Members, as_list, decode_elements, decode_members
from es_rerank.protocol.fields import TextFields, prefixes
from es_rerank.protocol.paths import matches
from es_rerank.protocol.presentation import PRESENTATION_PARAMS
from es_rerank.protocol.search import Search, listed
from es_rerank.protocol.values import ValueFields

MAX_ANSWER_BYTES = 32 * 2**20
NO_TEXT = TextFields({})

_AGGREGATIONS = {"aggs", "aggregations"}
_NO_FIELD = "_es_rerank_no_field_"

PAGE_PARAMS = PRESENTATION_PARAMS | {"from", "size"}
"""URL parameters that apply to the page served, so must not reach the widened search."""


class Widening(msgspec.Struct, frozen=True):
    body: bytes
    fields: TextFields | None
    reads_source: bool
    extra: ValueFields
    added: list[str]
    """Patterns that the proxy put in `fields`."""
    requested: list[str]
    """Patterns by which the caller gets entries in `fields`."""

    def remove_added(self, hit: Members) -> None:
        for member in ("fields", "ignored_field_values") if self.added else ():
            if member in hit:
                if kept := self._requested_only(hit[member], ""):
                    hit[member] = msgspec.Raw(msgspec.json.encode(kept))
                else:
                    del hit[member]

    def _requested_only(self, fields: msgspec.Raw, prefix: str) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, values in decode_members(fields).items():
            path = prefix + key
            is_group = bytes(values).startswith(b"[{")
            leads_to_added = is_group and any(name.startswith(f"{path}.") for name in self.added)
            if _any_match(self.requested, path) and not leads_to_added:
                kept[key] = values
            elif leads_to_added or _any_match(self.added, path):
                # Elasticsearch groups a nested field's values by object, the caller's with ours.
                groups = (self._requested_only(group, f"{path}.") for group in _groups(values))
                if rest := [group for group in groups if group]:
                    kept[key] = rest
            else:
                kept[key] = values
        return kept


def widen(
    search: Search,
    window: int,
    fields: TextFields | None,
    extra: ValueFields,
    is_elasticsearch: bool,
) -> Widening:
    values = search.body.values
    changes: dict[str, Any] = {"from": 0, "size": max(window, search.start + search.size)}
    reads_source = _source_has(search, fields.paths if fields else None)
    wanted = [] if reads_source else list(fields.paths.values()) if fields else ["*"]
    wanted += extra.dates
    # A picture can be large, so it is not asked for twice.
    wanted += [
        name for name in extra.others if fields is NO_TEXT or not _source_has(search, [name])
    ]
    # Elasticsearch may leave vectors out of `_source`, and OpenSearch out of `fields`.
    if extra.vector and (is_elasticsearch or not _source_has(search, [extra.vector])):
        wanted.append(extra.vector)
    if not wanted:
        return Widening(search.body.encode(changes), fields, True, extra, [], [])

    fetched = values.get("fields", [])
    # The `fields` option would overwrite these with values in another form.
    computed = _patterns(
        listed("docvalue_fields", search.params, values)
        + listed("stored_fields", search.params, values)
        + _keys(values.get("script_fields"))
    )
    requested = _patterns([*as_list(fetched), values.get("collapse")]) + computed
    added = [
        name
        for name in (wanted if isinstance(fetched, list) else ())
        if not (computed if name == "*" else _any_match(requested, name))
    ]
    if added:
        ours = [{"field": n, "format": "epoch_millis"} if n in extra.dates else n for n in added]
        # The last mention of a field decides its format, so the caller's come last.
        changes["fields"] = ours + fetched
        for name in values.keys() & _AGGREGATIONS if is_elasticsearch else ():
            changes[name] = _without_inheritance(values[name], fetched or [_NO_FIELD])
    return Widening(search.body.encode(changes), fields, reads_source, extra, added, requested)


def max_answer_bytes(searches: Iterable[Search]) -> int:
    """The largest widened answer that is read. Past it, the original search is sent instead.

    A later page may reach beyond the window, and must not be refused where the first was not.
    """
    return MAX_ANSWER_BYTES * (4 if any(search.start for search in searches) else 1)


def _without_inheritance(aggregations: Any, fields: list[Any]) -> Any:
    """Elasticsearch's top_hits inherit the search's `fields`, unless they name their own."""
    for aggregation in _objects(aggregations):
        for kind, body in aggregation.items():
            if kind in _AGGREGATIONS:
                _without_inheritance(body, fields)
            elif kind == "top_hits" and isinstance(body, dict) and not body.get("fields"):
                body["fields"] = fields
    return aggregations


def _source_has(search: Search, paths: Iterable[str] | None) -> bool:
    """Whether the caller's source filter is sure to let these fields through, or all if None."""
    values, params = search.body.values, search.params
    if any(name.startswith("_source") for name in params):
        names = ("_source", "_source_includes", "_source_excludes")
        short, includes, excludes = (listed(name, params, {}) for name in names)
        includes = includes or ([] if short == ["true"] else short)
    else:
        match values.get("_source", msgspec.UNSET):
            case msgspec.UNSET:
                return not {"stored_fields", "script_fields"} & (values.keys() | params.keys())
            case bool(is_on):
                return is_on
            case dict(given) if given.keys() <= {"includes", "excludes"}:
                includes, excludes = as_list(given.get("includes")), as_list(given.get("excludes"))
            case given:
                includes, excludes = as_list(given), []
    if paths is None or len(_patterns(includes)) < len(includes):
        return not includes and not excludes
    return all(
        (not includes or any(_any_match(includes, prefix) for prefix in prefixes(path)))
        and not any(_any_match(_patterns(excludes), prefix) for prefix in prefixes(path))
        for path in paths
    )


def _objects(value: Any) -> list[dict[str, Any]]:
    members = value.values() if isinstance(value, dict) else ()
    return [member for member in members if isinstance(member, dict)]


def _groups(values: msgspec.Raw) -> list[msgspec.Raw]:
    elements = decode_elements(values) if bytes(values).startswith(b"[") else []
    return [element for element in elements if bytes(element).startswith(b"{")]


def _patterns(entries: list[Any]) -> list[str]:
    names = (entry.get("field") if isinstance(entry, dict) else entry for entry in entries)
    return [name for name in names if isinstance(name, str)]


def _keys(value: Any) -> list[str]:
    return list(value) if isinstance(value, dict) else []


def _any_match(patterns: list[str], name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns)
