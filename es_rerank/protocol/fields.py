"""Which fields hold a document's text, and in what order they are read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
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
    def configured(cls, names: Iterable[str], found: "TextFields | None" = None) -> Self:
        paths = {path: path for path in (name.partition("^")[0] for name in names)}
        return cls(paths, found.non_text.difference(paths) if found else frozenset())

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
            while (parent := path.rpartition(".")[0]) in types and not types[
                parent
            ] & _CONTAINER_TYPES:
                path = parent
            paths.setdefault(path, name)
        first = sorted(paths, key=reading_rank)[:MAX_TEXT_FIELDS]
        non_text = frozenset(name for name in types if not types[name] & _TEXT_TYPES)
        return cls({path: paths[path] for path in first}, non_text)

    @cached_property
    def prefixes(self) -> frozenset[str]:
        """Every path that is, or leads to, a text field."""
        names = (*self.paths, *self.paths.values())
        return frozenset(prefix for name in names for prefix in prefixes(name))


def prefixes(path: str) -> Iterator[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    return accumulate(path.split("."), "{}.{}".format)


class _FieldCaps(msgspec.Struct):
    fields: dict[str, dict[str, msgspec.Raw]]


_decode_field_caps = msgspec.json.Decoder(_FieldCaps).decode


@lru_cache(maxsize=4096)
def reading_rank(path: str) -> tuple[bool, int, int, str]:
    """Sorts a document's own fields before those of its parts, such as the titles of its reviews.
    Among either come titles, names, summaries, bodies, and the rest.
    """
    own = _kind(path.partition(".")[0])
    if own < len(_READING_ORDER) or "." not in path:
        return False, own, path.count("."), path
    return True, _kind(path), path.count("."), path


def _kind(name: str) -> int:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    kinds = (rank for rank, names in enumerate(_READING_ORDER) if words & names)
    return next(kinds, len(_READING_ORDER))


def is_heading(path: str) -> bool:
    return reading_rank(path)[1] < 2


def is_main(path: str) -> bool:
    """Whether the name says that this is what the document is about: a title, summary or body."""
    of_a_part, kind, *_ = reading_rank(path)
    return not of_a_part and kind in (0, 2, 3)


def is_side_field(pattern: str) -> bool:
    return "*" not in pattern and _kind(pattern) == len(_READING_ORDER)
