"""What is to be evaluated, gathered from a BEIR folder or from separate files."""

from dataclasses import dataclass
from pathlib import Path

from es_rerank.errors import Problem
from es_rerank.evaluation import inputs


@dataclass(frozen=True)
class Task:
    name: str
    queries: dict[str, str]
    grades: dict[str, inputs.Grades]
    """Empty if there are no judgments."""
    subtopics: dict[str, inputs.Subtopics]
    corpus: Path | None
    run: Path | None


def read_task(
    source: Path | None,
    queries: Path | None = None,
    subtopics: Path | None = None,
    run: Path | None = None,
    split: str = "test",
) -> Task:
    """`source` is a BEIR folder or a file of judgments. Named files override a folder's."""
    if not (named := source or queries):
        raise Problem("Give a BEIR folder, a file of judgments, or --queries.")
    corpus = None
    if source and source.is_dir():
        corpus = source / "corpus.jsonl"
        queries = queries or _only(source, f"queries-{split}.jsonl") or source / "queries.jsonl"
        subtopics, run = subtopics or _only(source, "subtopics.tsv"), run or _only(source, "*.run")
        source = source / "qrels" / f"{split}.tsv"

    judgments = inputs.read_judgments(source) if source else inputs.Judgments()
    texts = judgments.queries | (inputs.read_queries(queries) if queries else {})
    if missing := [query for query in judgments.grades if query not in texts]:
        raise Problem(
            f"{len(missing)} judged queries have no text, such as {missing[0]!r}. "
            "Give their texts with --queries."
        )
    return Task(
        named.resolve().name,
        {query: texts[query] for query in judgments.grades or texts},
        dict(judgments.grades),
        inputs.read_subtopics(subtopics) if subtopics else {},
        corpus,
        run,
    )


def _only(folder: Path, pattern: str) -> Path | None:
    found = list(folder.glob(pattern))
    return found[0] if len(found) == 1 else None
