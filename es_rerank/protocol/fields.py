"""Which fields hold a document's text, and in what order they are read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import msgspec

MAX_TEXT_FIELDS = 64

_TEXT_TYPES = {"text", "match_only_text", "search_as_you_type", "annotated_text"}
_CONTAINER_TYPES = {"object", "nested", "passthrough"}

# Models read only the start of a long text, so the most telling fields go first.
_READING_ORDER = (
    {"title", "headline", "heading", "subject"},
    {"name", "label", "question"},
    {"summary", "abstract", "description", "subtitle", "caption", "overview"},
    {"body", "content", "contents", "text", "message", "answer", "passage"},
)


@dataclass(frozen=True)
class TextFields:
    paths: dict[str, str]
    """In reading order: each field's path in `_source`, and its name in the `fields` option."""
    non_text: frozenset[str] = frozenset()
    """Fields known to hold keywords, numbers, dates and the like."""

    @classmethod
    def configured(cls, names: Iterable[str]) -> Self:
        paths = (name.partition("^")[0] for name in names)
        return cls({path: path for path in paths})

    @classmethod
    def from_field_caps(cls, response: bytes) -> Self:
        types = {
            name: set(capabilities)
            for name, capabilities in _decode_field_caps(response).fields.items()
        }
        paths: dict[str, str] = {}
        for name in sorted(name for name in types if types[name] & _TEXT_TYPES):
            # A multi-field such as `title.english` indexes its parent's value a second time.
            path = name
            while types.get(parent := path.rpartition(".")[0], set()) - _CONTAINER_TYPES:
                path = parent
            paths.setdefault(path, name)
        first = sorted(paths, key=reading_rank)[:MAX_TEXT_FIELDS]
        non_text = frozenset(name for name in types if not types[name] & _TEXT_TYPES)
        return cls({path: paths[path] for path in first}, non_text)

    @cached_property
    def prefixes(self) -> frozenset[str]:
        """Every path that is, or leads to, a text field."""
        names = [name.split(".") for name in (*self.paths, *self.paths.values())]
        return frozenset(".".join(n[: end + 1]) for n in names for end in range(len(n)))


class _FieldCaps(msgspec.Struct):
    fields: dict[str, dict[str, msgspec.Raw]]


_decode_field_caps = msgspec.json.Decoder(_FieldCaps).decode


@lru_cache(maxsize=4096)
def reading_rank(path: str) -> tuple[int, int, str]:
    """Sorts titles first, then names, summaries, bodies and the rest; shallow before deep."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path)}
    kinds = (rank for rank, names in enumerate(_READING_ORDER) if words & names)
    return next(kinds, len(_READING_ORDER)), path.count("."), path


def is_heading(path: str) -> bool:
    return reading_rank(path)[0] < 2
