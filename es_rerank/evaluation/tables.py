"""Reading a table as people save it: any common separator, a title above it, empty rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from es_rerank.errors import Problem

COLUMNS = {
    "query": "query querytext question searchterm search keywords text",
    "query_id": "queryid qid topic topicid",
    "document": "docid documentid corpusid docno doc document productid itemid sku id",
    "grade": "grade relevancegrade rating relevance relevant rel score judgment judgement label",
    "subtopic": "subtopic subtopicid aspect intent",
}
"""The headings that each column may have, best first, without case, spaces or punctuation."""

_SEPARATORS = ",;\t|"
_TITLE_LINES = 20


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """The file and line, for messages."""
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        if not (value := self.cells.get(column, "")):
            raise Problem(f"{self.place}: the {column.replace('_', ' ')} is missing.")
        return value


@dataclass(frozen=True, slots=True)
class Table:
    rows: list[Row]
    headings: dict[str, str]
    """For each column that was found, its heading in the file."""
    unread: list[str]
    """The other headings."""


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Problem(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        raise Problem(f"Cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise Problem(f"{path} is not UTF-8 text (it has NUL bytes). Save it as UTF-8.")
    return text


def numbered_lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """The place and content of each line that is not blank."""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def read_table(path: Path, text: str, *required: set[str], titled: bool = True) -> Table | None:
    """The table under the first header with one of each set of columns, or None without one."""
    for skipped, line in enumerate(islice(io.StringIO(text), _TITLE_LINES + 1 if titled else 1)):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            headings = [heading.strip('" \n') for heading in line.split(separator)]
            columns = _columns(headings)
            if all(columns.keys() & choices for choices in required):
                return Table(
                    _rows(path, text, skipped, separator, columns),
                    {column: headings[at] for column, at in columns.items()},
                    [
                        name
                        for at, name in enumerate(headings)
                        if name and at not in columns.values()
                    ],
                )
    return None


def _columns(headings: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", heading.lower()) for heading in headings]
    found = {}
    for column, names in COLUMNS.items():
        if matching := [name for name in names.split() if name in plain]:
            found[column] = plain.index(matching[0])
    return found


def _rows(
    path: Path, text: str, skipped: int, separator: str, columns: dict[str, int]
) -> list[Row]:
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = next(reader)
        for cells in reader:
            place = f"{path}, line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise Problem(
                    f"{place} has more cells than the header. Quote text with {separator!r}."
                )
            named = {column: cells[at].strip() for column, at in columns.items() if at < len(cells)}
            if any(named.values()) and cells != header:
                rows.append(Row(place, dict.fromkeys(columns, "") | named))
    except csv.Error as error:
        raise Problem(f"{path}, line {skipped + reader.line_num}: {error}") from None
    return rows
