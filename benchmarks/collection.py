"""A judged collection in BEIR's layout."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Collection:
    name: str
    documents: dict[str, dict[str, str]]
    queries: dict[str, str]
    judgments: dict[str, dict[str, int]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        documents = {
            row["_id"]: {"title": row.get("title", ""), "text": row["text"]}
            for row in _rows(folder / "corpus.jsonl")
        }
        judgments: dict[str, dict[str, int]] = defaultdict(dict)
        for line in (folder / "qrels" / "test.tsv").read_text().splitlines()[1:]:
            query, document, grade = line.split("\t")
            judgments[query][document] = int(grade)
        rows = _rows(folder / "queries.jsonl")
        queries = {row["_id"]: row["text"] for row in rows if row["_id"] in judgments}
        return cls(folder.resolve().name, documents, queries, judgments)

    def ndcg(self, query: str, ranked: list[str], depth: int = 10) -> float:
        """With linear gain, as trec_eval computes it."""
        grades = self.judgments[query]
        found = [grades.get(document, 0) for document in ranked[:depth]]
        return _dcg(found) / _dcg(sorted(grades.values(), reverse=True)[:depth])


def _dcg(grades: list[int]) -> float:
    return sum(grade / math.log2(rank + 2) for rank, grade in enumerate(grades))


def _rows(path: Path) -> list[dict[str, Any]]:
    with path.open("rb") as lines:
        return [json.loads(line) for line in lines]
