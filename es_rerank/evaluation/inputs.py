"""Queries, judgments, runs and corpora, in the formats of BEIR, TREC and spreadsheets."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from es_rerank.errors import Problem
from es_rerank.evaluation.tables import Row, numbered_lines, read_table, read_text

Grades = dict[str, int]
"""By document."""
Subtopics = dict[str, set[str]]
"""For each document, the meanings of the query that it serves."""
Run = dict[str, dict[str, float]]
"""By query and document, a first ranker's scores."""

_QUERY = {"query", "query_id"}


@dataclass
class Judgments:
    grades: dict[str, Grades] = field(default_factory=lambda: defaultdict(dict))
    queries: dict[str, str] = field(default_factory=dict)
    """The texts of queries, where the file has them."""


def read_judgments(path: Path) -> Judgments:
    judgments = Judgments()
    for row in _judgment_rows(path, "ignored"):
        query, document, grade = _query_key(row), row["document"], _grade(row)
        if judgments.grades[query].setdefault(document, grade) != grade:
            raise Problem(f"{row.place}: {document!r} already has another grade for {query!r}.")
        if text := row.cells.get("query"):
            judgments.queries[query] = text
    return judgments


def read_subtopics(path: Path) -> dict[str, Subtopics]:
    subtopics: dict[str, Subtopics] = defaultdict(lambda: defaultdict(set))
    for row in _judgment_rows(path, "subtopic"):
        if _grade(row) > 0:
            subtopics[_query_key(row)][row["document"]].add(row["subtopic"])
    return dict(subtopics)


def read_queries(path: Path) -> dict[str, str]:
    """By id. A query that has no id is its own."""
    text = read_text(path)
    if path.suffix.lower() == ".jsonl":
        queries = {str(entry.id): entry.text for entry in _entries(path, text)}
    # In a plain list, a line such as "search" is a query, and those above it are no title.
    elif table := read_table(path, text, {"query"}, titled=path.suffix.lower() == ".csv"):
        rows = table.rows
        ids = [row.cells.get("query_id") or row.cells.get("document") for row in rows]
        queries = {id_ or row["query"]: row["query"] for id_, row in zip(ids, rows, strict=True)}
    else:
        lines = [line.split("\t", 1) for _, line in numbered_lines(path, text)]
        queries = {cells[0].strip(): cells[-1].strip() for cells in lines}
    if not queries:
        raise Problem(f"{path} has no queries.")
    return queries


def read_corpus(path: Path) -> dict[str, dict[str, str]]:
    entries = _entries(path, read_text(path))
    return {str(entry.id): {"title": entry.title or "", "text": entry.text} for entry in entries}


def read_run(path: Path) -> Run:
    run: Run = defaultdict(dict)
    for row in _trec_rows(path, read_text(path), "query_id Q0 document rank score tag"):
        try:
            score = float(row["score"])
        except ValueError:
            score = math.nan
        if not math.isfinite(score):
            raise Problem(f"{row.place}: the score {row['score']!r} is not a number.")
        run[row["query_id"]][row["document"]] = score
    return dict(run)


def _judgment_rows(path: Path, second_column: str) -> list[Row]:
    text = read_text(path)
    if table := read_table(path, text, _QUERY, {"document"}):
        rows = table.rows
        if table.unread and "grade" not in table.headings:
            raise Problem(f"{path}: is {table.unread[0]!r} the grade? Name it grade, or remove it.")
        if table.unread and table.headings["document"].lower() == "id":
            raise Problem(f"{path}: does 'id' number the rows? Name the documents' column doc_id.")
    else:
        hint = " Or give it a header, such as: query,doc_id,grade"
        rows = _trec_rows(path, text, f"query_id {second_column} document grade", hint)
    if not rows:
        raise Problem(f"{path} has no judgments.")
    return rows


def _trec_rows(path: Path, text: str, layout: str, hint: str = "") -> list[Row]:
    columns, rows = layout.split(), []
    for place, line in numbered_lines(path, text):
        if len(cells := line.split()) != len(columns):
            raise Problem(f"{place} does not have TREC's columns: {layout}.{hint}")
        rows.append(Row(place, dict(zip(columns, cells, strict=True))))
    return rows


def _query_key(row: Row) -> str:
    return row["query_id"] if "query_id" in row.cells else " ".join(row["query"].split())


def _grade(row: Row) -> int:
    """A list without grades names the relevant documents."""
    if "grade" not in row.cells:
        return 1
    if not (whole := re.fullmatch(r"([+-]?[0-9]{1,6})(?:[.,]0{1,2})?(?:[eE]\+?0+)?", row["grade"])):
        raise Problem(f"{row.place}: the grade {row['grade']!r} is not a whole number.")
    return int(whole[1])


class _Entry(msgspec.Struct):
    id: str | int = msgspec.field(name="_id")
    text: str
    title: str | None = None


def _entries(path: Path, text: str) -> Iterator[_Entry]:
    decode = msgspec.json.Decoder(_Entry).decode
    for place, line in numbered_lines(path, text):
        try:
            yield decode(line)
        except msgspec.DecodeError as error:
            raise Problem(f"{place}: {error}") from None
