"""A hit's text.

Vectors are stored under a hash of this text, so it must come out the same from `_source` and
from the `fields` option, whatever the query was.
"""

import re
from collections.abc import Container
from typing import Any

import msgspec

from es_rerank.protocol.body import Members
from es_rerank.protocol.fields import TextFields, is_heading, reading_rank

MAX_TEXT_CHARS = 16_384

# Dynamic mapping makes every string a text field, including these.
_URL_DATE_OR_HASH = re.compile(
    r"(?:\w+://|data:)\S*|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|(?=[\w+/=-]{32,}+\Z)\D*\d.*", re.ASCII
)
_ONE_WORD = re.compile(r"[!-~]*")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>")


def document_text(members: Members, fields: TextFields | None, *, is_source: bool) -> str:
    """The text in a hit's `_source` or `fields`. With no list of fields, it is guessed."""
    values: dict[str, list[str]] = {}
    wanted = fields.prefixes if fields else None
    for key, raw in members.items():
        if wanted is None or key in wanted:
            _collect(key, msgspec.json.decode(raw), wanted, values)
    if fields is None:
        pieces = _guess(values)
    else:
        paths = fields.paths.keys() if is_source else fields.paths.values()
        pieces = [piece for path in paths for piece in values.get(path, ())]
    # Aliases and copy_to targets repeat other fields' values.
    text = "\n".join([p for p in dict.fromkeys(pieces) if p and not _URL_DATE_OR_HASH.fullmatch(p)])
    if "<" in text and "</" in text:  # The search for one character is far quicker.
        text = _MARKUP.sub(" ", text[: 8 * MAX_TEXT_CHARS])
    return text[:MAX_TEXT_CHARS].strip()


def _collect(
    path: str, value: Any, wanted: Container[str] | None, into: dict[str, list[str]]
) -> None:
    if isinstance(value, str):
        into.setdefault(path, []).append(value)
    elif isinstance(value, list):
        for element in value:
            _collect(path, element, wanted, into)
    elif isinstance(value, dict):
        for key, member in value.items():
            if wanted is None or f"{path}.{key}" in wanted:
                _collect(f"{path}.{key}", member, wanted, into)
    elif value is not None and wanted is not None:
        # A number or a boolean in a text field, spelled as the engine spells it in `fields`.
        into.setdefault(path, []).append(str(value).lower())


def _guess(values: dict[str, list[str]]) -> list[str]:
    """Headings, and strings of several words: single words are mostly codes and keywords."""
    # Only a multi-field has a parent with a value of its own.
    paths = [path for path in values if path.rpartition(".")[0] not in values]
    return [
        piece
        for path in sorted(paths, key=reading_rank)
        for piece in values[path]
        if is_heading(path) or not _ONE_WORD.fullmatch(piece)
    ]
