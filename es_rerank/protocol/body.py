"""A search body, readable as values and rewritable without touching the bytes of its members."""

import json
from collections.abc import Container
from typing import Any, Self

import msgspec

from es_rerank.protocol.directions import Assignment, Wishes
from es_rerank.protocol.media import require_readable_size
from es_rerank.protocol.outcome import skipped

Members = dict[str, msgspec.Raw]
Document = dict[str, Any]
"""A hit's `_source` or `fields`, or the members of it that are needed."""
decode_members = msgspec.json.Decoder(Members).decode
decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode

UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)
"""What the JSON parsers raise."""

OWN_KEY = "es_rerank"


class Body(msgspec.Struct, frozen=True):
    """A JSON object from which `ext.es_rerank` has been taken out."""

    values: dict[str, Any]
    members: Members
    options: Any = msgspec.UNSET
    wishes: Wishes | None = None
    assignment: Assignment | None = None

    @property
    def had_options(self) -> bool:
        return self.options is not msgspec.UNSET

    @property
    def extensions(self) -> dict[str, Any]:
        """Empty if `ext` is absent, or is not an object."""
        return ext if isinstance(ext := self.values.get("ext"), dict) else {}

    def encode(self, changes: dict[str, Any] | None = None) -> bytes:
        return msgspec.json.encode(self.members | (changes or {}))

    def changed(self, changes: dict[str, Any], without: Container[str] = ()) -> Self:
        encoded = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in changes.items()}
        return msgspec.structs.replace(
            self,
            values={k: v for k, v in self.values.items() if k not in without} | changes,
            members={k: v for k, v in self.members.items() if k not in without} | encoded,
        )

    def without_extensions(self, names: Container[str]) -> Self:
        others = {name: value for name, value in self.extensions.items() if name not in names}
        return self.changed({"ext": others} if others else {}, without=["ext"])


def read_body(data: bytes) -> Body:
    if not data:
        return Body({}, {})
    require_readable_size(data)
    try:
        members = decode_members(data)
        # msgspec would accept a repeated key, and turn the engine's 400 into a 200.
        values = json.loads(data, object_pairs_hook=_unique)
    except UNREADABLE:
        raise skipped("unreadable_body") from None
    ext = values.get("ext")
    if not isinstance(ext, dict) or OWN_KEY not in ext:
        return Body(values, members)
    options = ext.pop(OWN_KEY)
    others = decode_members(members.pop("ext"))
    del others[OWN_KEY]
    if others:
        members["ext"] = msgspec.Raw(msgspec.json.encode(others))
    return Body(values, members, options)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("repeated key")
    return members


def as_list(value: Any) -> list[Any]:
    """The query DSL takes one value wherever it takes a list."""
    return value if isinstance(value, list) else [] if value is None else [value]
