"""Queries with their hits, ready to be ranked again and again without the engine or a model."""

import hashlib
import statistics
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.messages import Call
from es_rerank.engine.upstream import EngineUnreachable, Upstream, command_headers
from es_rerank.errors import Problem
from es_rerank.evaluation.inputs import Subtopics
from es_rerank.evaluation.metrics import alpha_ndcg, ndcg
from es_rerank.evaluation.significance import paired_randomisation_test
from es_rerank.evaluation.sources import filled, open_index, read_template, run_and_texts
from es_rerank.evaluation.task import Task
from es_rerank.feedback.clicks import ClickCounts
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.passes import run_pass
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.reranker import NO_DEADLINE_SECONDS
from es_rerank.pipeline.texts import window_of_texts
from es_rerank.pipeline.window import Window
from es_rerank.protocol.body import read_body
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.query_text import QueryText
from es_rerank.protocol.response import WidenedResponse
from es_rerank.protocol.search import read_search
from es_rerank.protocol.values import ValueFields, as_id
from es_rerank.protocol.widening import widen
from es_rerank.resources import open_reranker
from es_rerank.settings import Settings
from es_rerank.tracking.records import Records

DEPTH = 10
HELD_OUT_SHARE = 1 / 3


@dataclass(frozen=True)
class Labels:
    grades: Mapping[str, Mapping[str, float]]
    """By query and document."""
    subtopics: Mapping[str, Subtopics] = field(default_factory=dict)
    id_field: str | None = None
    """The field by which they name documents, if not `_id`."""


class Case(NamedTuple):
    ids: list[str]
    window: Window
    grades: Mapping[str, float]
    subtopics: Subtopics | None = None

    @property
    def is_judged(self) -> bool:
        return bool(self.subtopics) or any(grade > 0 for grade in self.grades.values())

    @property
    def is_held_out(self) -> bool:
        """By the text alone, so that a query stays on its side as more are added."""
        digest = hashlib.sha256(self.window.query.lower().encode()).digest()
        return digest[0] < 256 * HELD_OUT_SHARE

    def quality(self, order: Sequence[int]) -> float:
        ranked = [self.ids[at] for at in order[:DEPTH]]
        if self.subtopics:
            return alpha_ndcg(ranked, self.subtopics, DEPTH)
        return ndcg(ranked, self.grades, DEPTH)

    def quality_of(self, pipeline: Pipeline) -> float:
        return self.quality(run_pass(pipeline, self.window).ranking.order.tolist())


class Contest(NamedTuple):
    """Two rankers on held-out queries."""

    queries: int
    before: float
    after: float
    p: float

    @classmethod
    def of(cls, before: Sequence[float], after: Sequence[float]) -> "Contest":
        changes = [new - old for old, new in zip(before, after, strict=True)]
        means = statistics.fmean(before), statistics.fmean(after)
        return cls(len(before), *means, paired_randomisation_test(changes))

    @property
    def is_won(self) -> bool:
        return self.after > self.before + 1e-4

    def __str__(self) -> str:
        figures = f"{self.before:.4f} before, {self.after:.4f} after (p = {self.p:.2f})"
        return f"On {self.queries} held out: {figures}."


@dataclass(frozen=True)
class Source:
    index: str | None = None
    search_file: Path | None = None
    api_key: str | None = None


async def from_clicks(
    settings: Settings, source: Source, days: float, most: int
) -> tuple[Task, Labels, float]:
    """The most frequent of the logged queries, what their clicks say, and the position bias."""
    if not source.index:
        raise Problem("Say whose clicks to use: --index NAME, as the searches name it.")
    headers, counts = command_headers(settings, source.api_key), ClickCounts()
    since = {"gte": int((time.time() - days * 86_400) * 1000), "format": "epoch_millis"}
    filters = [{"term": {"es_rerank.index": source.index}}, {"range": {"timestamp": since}}]
    async with aclosing(Upstream(settings)) as upstream:
        records = Records(settings, upstream, headers)
        if not await records.count(filters):
            raise Problem(f"No search of {source.index!r} was logged in the last {days:g} days.")
        async for batch in records.impressions(filters):
            counts.add(batch)
    grades, bias = counts.judgments()
    queries = {query: query for query, _ in counts.searches.most_common(most)}
    return (
        Task(source.index, queries, {}, {}, None, None),
        Labels(grades, {}, counts.id_field),
        bias,
    )


async def collect(
    settings: Settings,
    task: Task,
    labels: Labels,
    source: Source,
    pipeline: Pipeline,
    on_query: Callable[[], None] = lambda: None,
) -> list[Case]:
    """Windows have all that `pipeline` needs. Searches that it would skip are left out."""
    cases, uses_run = [], task.run and not (source.index or source.search_file)
    size = settings.window_of(pipeline)
    windows = (
        _from_run(task, size)
        if uses_run
        else _from_engine(settings, task, labels, source, pipeline)
    )
    settings = msgspec.structs.replace(settings, cache_seconds=0)
    async with open_reranker(settings) as reranker, aclosing(windows):
        await reranker.models.load(pipeline)
        async for query, ids, window in windows:
            on_query()
            try:
                safeguards.check_query(text := QueryText(window.query))
                job = reranker.begin(pipeline, text, NO_DEADLINE_SECONDS)
                result = await reranker.rank(job, window) if len(ids) > 1 else None
            except KeepEngineOrder:
                continue
            if result and not result.is_complete:
                raise Problem(f"A query could not be ranked: {result.outcome('', size).reason}")
            if result and result.window is not None:
                # A hit without text has no vectors, and holds its place whatever is learnt.
                ranked = np.flatnonzero([bool(each) for each in result.window.packed or ids])
                if len(ranked) > 1:
                    hits = [ids[at] for at in ranked], result.window.take(ranked)
                    grades = labels.grades.get(query, {})
                    cases.append(Case(*hits, grades, labels.subtopics.get(query)))
    return cases


Found = AsyncGenerator[tuple[str, list[str], Window]]


async def _from_run(task: Task, size: int) -> Found:
    run, texts = run_and_texts(task)
    for query, text in task.queries.items():
        if ids := list(run.get(query, {}))[:size]:
            scores = np.array([run[query][id_] for id_ in ids])
            yield query, ids, window_of_texts(text, [texts[id_] for id_ in ids], scores)[0]


async def _from_engine(
    settings: Settings, task: Task, labels: Labels, source: Source, pipeline: Pipeline
) -> Found:
    template, size = read_template(source.search_file), settings.window_of(pipeline)
    extra = pipeline.value_fields.merged(ValueFields(others=tuple(filter(None, [labels.id_field]))))
    async with (
        open_index(settings, task, source.index, source.api_key) as (settings, index, headers),
        aclosing(Upstream(settings)) as upstream,
    ):
        call = Call("POST", f"{index_path(index)}/_search", "", headers, is_read=True)
        fields = await FieldCatalogue(upstream, settings).text_fields(call, index, patience=None)
        for query, text in task.queries.items():
            try:
                search = read_search(
                    index, {}, read_body(msgspec.json.encode(filled(template, text)))
                )
                widening = widen(search, size, fields, extra, upstream.is_elasticsearch)
                reply = await upstream.fetch(call.with_body(widening.body))
                if reply.status != 200:
                    cause = reply.body[:300].decode(errors="replace")
                    raise Problem(f"The search for {text!r} got a {reply.status}: {cause}")
                response = WidenedResponse(reply.body, widening, size)
            except EngineUnreachable as error:
                raise Problem(upstream.complaint(error)) from None
            except KeepEngineOrder as reason:
                raise Problem(f"That search would not be reranked: {reason.outcome}") from None
            ids = [hit.id for hit in response.hits]
            if labels.id_field:
                ids = list(map(as_id, response.field_values[labels.id_field]))
            scores = np.array([hit.score or 0 for hit in response.hits], np.float64)
            yield query, ids, Window(text, response.texts, scores, response.field_values)
