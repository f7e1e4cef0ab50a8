"""A hit's text.

Vectors are stored under a hash of this text, so it must come out the same from `_source` and
from the `fields` option, whatever the query was.
"""

import re
from collections.abc import Collection, Container, Iterable, Sequence
from functools import partial
from itertools import chain, filterfalse
from operator import methodcaller
from typing import Any

from es_rerank.protocol.body import Document
from es_rerank.protocol.fields import TextFields, is_heading, is_main, reading_rank

MAX_TEXT_CHARS = 24_000

_MIN_MAIN_SHARE = 0.2

# Dynamic mapping makes every string a text field: also empty ones, URLs, dates and hashes.
_is_no_prose = re.compile(
    r"|(?:\w++://|data:)\S*|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|(?=[\w+/=-]{32,}+\Z)\D*\d.*",
    re.ASCII,
).fullmatch
_ONE_WORD = re.compile(r"[!-~]*")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>")


Values = dict[str, list[str]]
"""Each field's strings, in reading order."""


def document_texts(
    documents: Sequence[Document], fields: TextFields | None, *, is_source: bool = True
) -> list[str]:
    """Most windows hold only flat strings, which are read a column at a time."""
    if fields and (names := _names(fields, is_source)) and set().union(*documents) <= set(names):
        columns = [list(map(methodcaller("get", name, ""), documents)) for name in names]
        if set(map(type, chain(*columns))) <= {str}:
            return _joined(zip(*columns, strict=True))
    values = (read_values(document, fields, is_source=is_source) for document in documents)
    return _joined(chain(*each.values()) for each in values)


def document_text(values: Values) -> str:
    return _joined([chain(*values.values())])[0]


def read_values(members: Document, fields: TextFields | None, *, is_source: bool) -> Values:
    """The text fields in a hit's `_source` or `fields`. With no list of them, they are guessed."""
    if fields is None:
        return _without_copies(_guess(_strings(members, None)))
    found = _strings(members, fields.prefixes)
    return _without_copies({n: found[n] for n in _names(fields, is_source) if n in found})


def _names(fields: TextFields, is_source: bool) -> Collection[str]:
    return fields.paths.keys() if is_source else fields.paths.values()


def _strings(members: Document, wanted: Container[str] | None) -> Values:
    found: Values = {}
    for key, value in members.items():
        if wanted is None or key in wanted:
            _collect(key, value, wanted, found)
    return found


def _without_copies(values: Values) -> Values:
    if len(values) > 2:
        # A copy_to target gathers other fields, and Elasticsearch has it in `fields` only.
        phrases = {each[0] for each in values.values() if len(each) == 1 and " " in each[0]}
        values = {
            k: each for k, each in values.items() if len(each) < 2 or phrases.isdisjoint(each)
        }
    return values


def _joined(documents: Iterable[Iterable[str]]) -> list[str]:
    """Each document's strings as one text."""
    # An alias repeats another field's value.
    prose = map(partial(filterfalse, _is_no_prose), map(dict.fromkeys, documents))
    return [
        # The search for one character is far quicker than that for two.
        (_without_markup(text) if "<" in text else text)[:MAX_TEXT_CHARS].strip()
        for text in map("\n".join, prose)
    ]


def _without_markup(text: str) -> str:
    return _MARKUP.sub(" ", text[: 8 * MAX_TEXT_CHARS]) if "</" in text else text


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
