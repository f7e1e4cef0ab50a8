"""Asking the engine for the whole window, and for its text.

The caller's `_source` setting is never edited. Where it hides the text, the text is requested
through `fields`, and taken out of the hits again afterwards.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from es_rerank.protocol.body import Members, as_list, decode_elements, decode_members
from es_rerank.protocol.fields import TextFields
from es_rerank.protocol.paths import matches
from es_rerank.protocol.search import Search, listed

PAGE_PARAMS = frozenset({"from", "size", "filter_path", "pretty"})
"""URL parameters that apply to the page served, so must not reach the widened search."""


@dataclass(frozen=True, slots=True)
class Widening:
    body: bytes
    fields: TextFields | None
    reads_source: bool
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
            if _any_match(self.requested, path):
                kept[key] = values
            elif _any_match(self.added, path) or any(a.startswith(f"{path}.") for a in self.added):
                # Elasticsearch groups a nested field's values by object, the caller's with ours.
                if rest := [
                    r for g in _groups(values) if (r := self._requested_only(g, f"{path}."))
                ]:
                    kept[key] = rest
            else:
                kept[key] = values
        return kept


def widen(search: Search, window: int, fields: TextFields | None) -> Widening:
    values = search.body.values
    changes: dict[str, Any] = {"from": 0, "size": max(window, search.start + search.size)}
    if _returns_whole_source(search):
        return Widening(search.body.encode(changes), fields, True, [], [])

    fetched = values.get("fields", [])
    # The `fields` option would overwrite these with values in another form.
    computed = _patterns(
        listed("docvalue_fields", search.params, values)
        + listed("stored_fields", search.params, values)
        + _keys(values.get("script_fields"))
    )
    requested = _patterns([*as_list(fetched), values.get("collapse")]) + computed
    if not isinstance(fetched, list):
        added = []
    elif fields is None:
        added = [] if computed else ["*"]
    else:
        added = [name for name in fields.paths.values() if not _any_match(requested, name)]
    if added:
        # The last mention of a field decides its format, so the caller's come last.
        changes["fields"] = added + fetched
    return Widening(search.body.encode(changes), fields, False, added, requested)


def _returns_whole_source(search: Search) -> bool:
    values = search.body.values
    if any(name.startswith("_source") for name in search.params):
        return False
    if "_source" in values:
        return values["_source"] is True
    return not {"stored_fields", "script_fields"} & (values.keys() | search.params.keys())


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
