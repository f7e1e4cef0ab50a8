"""`filter_path` and `pretty`, which the proxy applies itself once the page is cut."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from es_rerank.protocol.body import decode_elements, decode_members
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.paths import matches

PRESENTATION_PARAMS = frozenset({"filter_path", "pretty"})

_Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Presentation:
    includes: frozenset[_Path]
    excludes: frozenset[_Path]
    pretty: bool

    @classmethod
    def read(cls, params: Mapping[str, str]) -> Self:
        pretty = params.get("pretty", "false")
        filters = [f.strip() for f in params.get("filter_path", "").split(",") if f.strip()]
        includes = frozenset(_split(f) for f in filters if not f.startswith("-"))
        excludes = frozenset(_split(f[1:]) for f in filters if f.startswith("-"))
        # The engines differ on these, or reject them.
        if pretty not in ("", "true", "false") or any("" in path for path in includes | excludes):
            raise skipped("unknown_option")
        return cls(includes, excludes, pretty != "false")

    def render(self, response: dict[str, Any], *, keep_empty: bool) -> bytes:
        """keep_empty: Elasticsearch keeps empty objects and arrays under an exclusion filter,
        and OpenSearch drops them.
        """
        data = msgspec.json.encode(response)
        if self.excludes:
            data = _exclude(data, self.excludes, keep_empty) or b"{}"
        if self.includes:
            data = _include(data, self.includes) or b"{}"
        return msgspec.json.format(data, indent=2) + b"\n" if self.pretty else data


def _split(path: str) -> _Path:
    return tuple(segment.replace(r"\.", ".") for segment in re.split(r"(?<!\\)\.", path))


def _descend(paths: frozenset[_Path], key: str) -> frozenset[_Path]:
    """What remains of each path below `key`. The empty path means that one matched in full."""
    # `**` stands for one segment or more, so it both matches the key and stays to match again.
    staying = (path for path in paths if path[0] == "**")
    return frozenset([*staying, *(path[1:] for path in paths if matches(path[0], key))])


def _include(data: bytes, paths: frozenset[_Path]) -> bytes | None:
    if () in paths:
        return data
    if paths and data.startswith(b"{"):
        members = decode_members(data).items()
        return _object({k: _include(bytes(v), _descend(paths, k)) for k, v in members})
    if paths and data.startswith(b"["):
        return _array([_include(bytes(element), paths) for element in decode_elements(data)])
    return None


def _exclude(data: bytes, paths: frozenset[_Path], keep_empty: bool) -> bytes | None:
    if () in paths:
        return None
    if not paths:
        return data
    if data.startswith(b"{"):
        members = decode_members(data)
        if keep_empty and not members:
            return data
        return _object(
            {k: _exclude(bytes(v), _descend(paths, k), keep_empty) for k, v in members.items()}
        )
    if data.startswith(b"["):
        elements = decode_elements(data)
        if keep_empty and not elements:
            return data
        return _array([_exclude(bytes(element), paths, keep_empty) for element in elements])
    return data


def _object(members: dict[str, bytes | None]) -> bytes | None:
    kept = {key: msgspec.Raw(value) for key, value in members.items() if value}
    return msgspec.json.encode(kept) if kept else None


def _array(elements: list[bytes | None]) -> bytes | None:
    kept = [element for element in elements if element]
    return b"[" + b",".join(kept) + b"]" if kept else None
