"""A hit's text.

Vectors are stored under a hash of this text, so it must come out the same from `_source` and
from the `fields` option, whatever the query was.
"""

import re
from collections.abc import Container
from typing import Any

import msgspec

from es_rerank.protocol.body import Members
from es_rerank.protocol.fields import TextFields, is_heading, is_main, reading_rank

MAX_TEXT_CHARS = 24_000

_MIN_MAIN_SHARE = 0.2

# Dynamic mapping makes every string a text field, including these.
_URL_DATE_OR_HASH = re.compile(
    r"(?:\w+://|data:)\S*|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|(?=[\w+/=-]{32,}+\Z)\D*\d.*", re.ASCII
)
_ONE_WORD = re.compile(r"[!-~]*")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>")


Values = dict[str, list[str]]
"""Each field's strings, in reading order."""


def read_values(members: Members, fields: TextFields | None, *, is_source: bool) -> Values:
    """The text fields in a hit's `_source` or `fields`. With no list of them, they are guessed."""
    found: Values = {}
    wanted = fields.prefixes if fields else None
    for key, raw in members.items():
        if wanted is None or key in wanted:
            _collect(key, msgspec.json.decode(raw), wanted, found)
    if fields is None:
        values = _guess(found)
    else:
        names = fields.paths.keys() if is_source else fields.paths.values()
        values = {name: found[name] for name in names if name in found}
    if len(values) > 2:
        # A copy_to target gathers other fields, and Elasticsearch has it in `fields` only.
        phrases = {each[0] for each in values.values() if len(each) == 1 and " " in each[0]}
        values = {
            k: each for k, each in values.items() if len(each) < 2 or phrases.isdisjoint(each)
        }
    return values


def document_text(values: Values) -> str:
    # An alias repeats another field's value.
    pieces = dict.fromkeys([piece for each in values.values() for piece in each])
    text = "\n".join(
        [piece for piece in pieces if piece and not _URL_DATE_OR_HASH.fullmatch(piece)]
    )
    if "<" in text and "</" in text:  # The search for one character is far quicker.
        text = _MARKUP.sub(" ", text[: 8 * MAX_TEXT_CHARS])
    return text[:MAX_TEXT_CHARS].strip()


def main_text(values: Values) -> str | None:
    """The text without brief side fields, such as an author or a status. None if it has none."""
    sizes = {name: sum(map(len, each)) for name, each in values.items()}
    least = _MIN_MAIN_SHARE * sum(sizes.values())
    main = [
        name for at, name in enumerate(values) if not at or is_main(name) or sizes[name] >= least
    ]
    return document_text({name: values[name] for name in main}) if len(main) < len(values) else None


def _collect(path: str, value: Any, wanted: Container[str] | None, into: Values) -> None:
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


def _guess(values: Values) -> Values:
    """Headings, and strings of several words: single words are mostly codes and keywords."""
    # Only a multi-field has a parent with a value of its own.
    paths = sorted((p for p in values if p.rpartition(".")[0] not in values), key=reading_rank)
    guessed = {
        path: [
            piece for piece in values[path] if is_heading(path) or not _ONE_WORD.fullmatch(piece)
        ]
        for path in paths
    }
    return {path: pieces for path, pieces in guessed.items() if pieces}
