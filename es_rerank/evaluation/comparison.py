"""Running pipelines on a task, and comparing each with the first."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import msgspec
import numpy as np

from es_rerank.errors import Problem
from es_rerank.evaluation import metrics
from es_rerank.evaluation.searchers import Searched, Searcher
from es_rerank.evaluation.significance import holm, paired_randomisation_test
from es_rerank.evaluation.task import Task
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.stages.pointwise import Cosine
from es_rerank.settings import Settings

FORMAT_VERSION = 1

_EXAMPLES = 5
_PRIMER = "eval-primer"


class Listed(msgspec.Struct):
    id: str
    title: str
    grade: int | None


class Example(msgspec.Struct):
    """One query's top hits, from the baseline and from a pipeline."""

    query: str
    text: str
    change: float
    before: list[Listed]
    after: list[Listed]


class PipelineReport(msgspec.Struct):
    name: str
    means: dict[str, float]
    by_query: dict[str, dict[str, float]]
    median_ms: float
    p95_ms: float
    outcomes: dict[str, int]
    p_value: float | None = None
    won: list[Example] = []
    """By the largest gain or, without judgments, by how far the top hits moved."""
    lost: list[Example] = []


class Report(msgspec.Struct):
    name: str
    queries: int
    is_judged: bool
    main_metric: str
    pipelines: list[PipelineReport]
    """The first is the baseline."""
    format: int = FORMAT_VERSION

    def changes(self, pipeline: PipelineReport) -> dict[str, float]:
        """In the main metric, by query."""
        metric, baseline = self.main_metric, self.pipelines[0].by_query
        return {q: own[metric] - baseline[q][metric] for q, own in pipeline.by_query.items()}


Results = dict[str, dict[str, Searched]]
"""By pipeline and query."""


def with_primer(settings: Settings, pipelines: Iterable[Pipeline]) -> tuple[Settings, str | None]:
    """Settings with a pipeline that only embeds what these will need, and its name."""
    embedding = [pipeline for pipeline in pipelines if pipeline.embeds_documents]
    if not embedding:
        return settings, None
    primer = Pipeline((Cosine(),), max(map(settings.window_of, embedding)))
    return msgspec.structs.replace(
        settings, pipelines=settings.pipelines | {_PRIMER: primer}
    ), _PRIMER


async def collect(
    search: Searcher,
    task: Task,
    pipelines: Sequence[str],
    primer: str | None,
    step: Callable[[], None],
) -> Results:
    """`primer` runs first and untimed, so that no pipeline pays for embedding the documents."""
    results: Results = {pipeline: {} for pipeline in pipelines}
    for query in task.queries:
        if primer:
            await search(query, primer)
        for pipeline in pipelines:
            results[pipeline][query] = await search(query, pipeline)
        step()
    return results


def compare(task: Task, results: Results, k: int = 10, relevant_from: int = 1) -> Report:
    baseline = next(iter(results.values()))
    if task.grades and not any(task.grades[q].keys() & baseline[q].titles for q in task.queries):
        found = next((id_ for served in baseline.values() for id_ in served.titles), None)
        raise Problem(
            "No search found a judged document. Judgments must name documents by their _id"
            + (f", such as {found!r}." if found else ", and the searches must have hits.")
        )

    def measure(query: str, ranked: list[str]) -> dict[str, float]:
        if not task.grades:
            return _movement(list(baseline[query].titles), ranked, k)
        return _quality(task, query, ranked, k, relevant_from)

    pipelines = [
        _summary(
            name, served, {query: measure(query, list(s.titles)) for query, s in served.items()}
        )
        for name, served in results.items()
    ]
    main_metric = next(iter(pipelines[0].means))
    report = Report(task.name, len(task.queries), bool(task.grades), main_metric, pipelines)
    for pipeline in pipelines[1:]:
        changes, served = report.changes(pipeline), results[pipeline.name]
        for examples, sign in ((pipeline.won, 1), (pipeline.lost, -1)):
            most = sorted((-sign * change, q) for q, change in changes.items() if sign * change > 0)
            for _, query in most[:_EXAMPLES]:
                before, after = (
                    _listed(task, query, each[query], k) for each in (baseline, served)
                )
                examples.append(Example(query, task.queries[query], changes[query], before, after))
    if task.grades:
        tests = [paired_randomisation_test([*report.changes(p).values()]) for p in pipelines[1:]]
        for pipeline, p_value in zip(pipelines[1:], holm(tests), strict=True):
            pipeline.p_value = p_value
    return report


def _quality(task: Task, query: str, ranked: list[str], k: int, least: int) -> dict[str, float]:
    """The first is the metric by which pipelines are compared."""
    grades, values = task.grades[query], {}
    relevant = {document for document, grade in grades.items() if grade >= least}
    if task.subtopics:
        values[f"alpha-nDCG@{k}"] = metrics.alpha_ndcg(ranked, task.subtopics.get(query, {}), k)
    return values | {
        f"nDCG@{k}": metrics.ndcg(ranked, grades, k),
        "MAP": metrics.average_precision(ranked, relevant),
        "MRR": metrics.reciprocal_rank(ranked, relevant),
        f"recall@{k}": metrics.recall(ranked, relevant, k),
        f"unjudged@{k}": metrics.unjudged_share(ranked, grades, k),
    }


def _movement(before: list[str], after: list[str], k: int) -> dict[str, float]:
    was = {document: rank for rank, document in enumerate(before)}
    moves = [abs(was.get(document, len(before)) - rank) for rank, document in enumerate(after[:k])]
    return {
        "places moved": fmean(moves or [0]),
        f"replaced@{k}": len(set(after[:k]) - set(before[:k])) / (len(moves) or 1),
        "new first hit": float(before[:1] != after[:1]),
    }


def _summary(
    name: str, served: dict[str, Searched], by_query: dict[str, dict[str, float]]
) -> PipelineReport:
    names = next(iter(by_query.values()))
    means = {metric: fmean(values[metric] for values in by_query.values()) for metric in names}
    median, p95 = np.percentile([each.milliseconds for each in served.values()], [50, 95]).tolist()
    outcomes = Counter(
        re.sub("; (pipeline|window|ranked)=[^;]*", "", s.outcome) for s in served.values()
    )
    return PipelineReport(name, means, by_query, median, p95, dict(outcomes.most_common()))


def _listed(task: Task, query: str, served: Searched, k: int) -> list[Listed]:
    grades = task.grades.get(query, {})
    return [Listed(id_, title, grades.get(id_)) for id_, title in list(served.titles.items())[:k]]
