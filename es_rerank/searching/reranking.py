"""The two halves of reranking a search: before the engine answers, and after.

`_search`, `_msearch` and templates differ only in how they reach the engine in between.
"""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from es_rerank import metrics
from es_rerank.engine.catalogue import FieldCatalogue
from es_rerank.engine.messages import Call, Refused
from es_rerank.engine.upstream import EngineUnreachable, Upstream
from es_rerank.errors import Problem
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.parameters import with_parameter
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import diversified
from es_rerank.pipeline.reranker import Job, Reranker
from es_rerank.pipeline.window import Window
from es_rerank.protocol.body import Body
from es_rerank.protocol.directions import Assignment
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.fields import TextFields
from es_rerank.protocol.options import MAX_DEADLINE_MS, Options, read_options
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, degraded, skipped
from es_rerank.protocol.query_text import MAX_QUERY_CHARS, QueryText
from es_rerank.protocol.response import Rejected, WidenedResponse
from es_rerank.protocol.search import Search, is_system_index, read_search
from es_rerank.protocol.widening import Widening, widen
from es_rerank.ranking.interleaving import team_draft
from es_rerank.ranking.placement import Ranking
from es_rerank.searching.admission import Admission, Seat
from es_rerank.settings import Settings
from es_rerank.storage.orders import PageOrders
from es_rerank.storage.served import ServedOrder

# How much longer than this page the first may be taking in the engine.
_FIRST_PAGE_LAG_SECONDS = 1.0

log = logging.getLogger(__name__)


class Request(msgspec.Struct, frozen=True):
    """The request's options, with the settings filling the gaps."""

    name: str
    pipeline: Pipeline
    window: int
    deadline_seconds: float
    options: Options


class Plan(msgspec.Struct, frozen=True):
    search: Search
    request: Request
    widening: Widening
    query: QueryText
    order_key: bytes
    job: Job | None = None
    """None for a later page, which will probably be cut from the first page's order."""
    served: ServedOrder | None = None
    """That order, if it is known already."""
    seat: Seat | None = None

    @property
    def patience(self) -> float:
        """How long a later page waits for the first."""
        return self.request.deadline_seconds + _FIRST_PAGE_LAG_SECONDS


class Reranking:
    def __init__(
        self,
        settings: Settings,
        reranker: Reranker,
        upstream: Upstream,
        catalogue: FieldCatalogue,
        orders: PageOrders,
    ) -> None:
        self.settings = settings
        self.orders = orders
        self.upstream = upstream
        self.reranker = reranker
        self._catalogue = catalogue
        self.admission = Admission()

    def choose(self, call: Call, index: str, body: Body) -> Request:
        """Raises HttpError for a bad option."""
        settings = self.settings
        options = read_options(call.own_headers, body)
        given = body.assignment
        name = _first(
            options.pipeline,
            given and given.pipeline,
            settings.for_index(index).pipeline,
            settings.pipeline,
        )
        try:
            pipeline = settings.pipeline_named(name)
        except Problem as problem:
            raise bad_request(str(problem)) from None
        if given and given.parameter and given.value is not None:
            pipeline = with_parameter(pipeline, given.parameter, given.value)
        window = (
            options.window or (body.wishes and body.wishes.window) or settings.window_of(pipeline)
        )
        deadline_ms = _first(options.deadline_ms, pipeline.deadline_ms, settings.deadline_ms)
        return Request(name, pipeline, window, min(deadline_ms, MAX_DEADLINE_MS) / 1000, options)

    def is_on(self, call: Call, index: str, body: Body) -> bool:
        """Also in an experiment's `off`, which must not break a syntax that works without it."""
        either = body, replace(body, assignment=None)
        return any(self.choose(call, index, each).pipeline.stages for each in either)

    async def plan(self, call: Call, index: str, params: dict[str, str], body: Body) -> Plan:
        """Raises KeepEngineOrder if the search should go to the engine as it is."""
        with never_fatal():
            index = index or params.get("index", "")
            request = self.choose(call, index, body)
            if not request.pipeline.stages:
                raise skipped("pipeline_off")
            search = read_search(index, params, body, self.settings.also_rerank)
            if search.start >= request.window:
                raise skipped("past_window")
            fields = None
            if request.options.query or body.wishes or search.scoring.clauses:
                fields = await self._catalogue.text_fields(call, index)
            query = _query_of(search, request.options, fields)
            if body.wishes and body.wishes.lambda_ is not None:
                varied = diversified(request.pipeline, body.wishes, bool(query.text))
                request = replace(request, pipeline=varied)
            extra, is_elasticsearch = request.pipeline.value_fields, self.upstream.is_elasticsearch
            if body.assignment and body.assignment.rival:
                extra = extra.merged(
                    self.settings.pipeline_named(body.assignment.rival).value_fields
                )
            widening = widen(search, request.window, fields, extra, is_elasticsearch)

            identity = [call.caller(), search.selection(), request.name, request.window, query]
            identity += [body.wishes, (given := body.assignment) and (given.value, given.seed)]
            key = hashlib.sha256(msgspec.msgpack.encode(identity)).digest()
            safeguards.check_query(query)
            return await self._begin(Plan(search, request, widening, query, key))

    async def _begin(self, plan: Plan) -> Plan:
        """The first page is always ranked afresh, so that a search improves as the store warms."""
        request, key = plan.request, plan.order_key
        if plan.search.start and (served := await self.orders.recall(key)):
            if not served.ranking:
                raise KeepEngineOrder(served.outcome)
            # Even under overload: the order that was served must be continued.
            return replace(plan, served=served)
        if not (seat := self.admission.admit(request.window, request.deadline_seconds)):
            shed = degraded("overloaded").outcome
            self.orders.remember(key, ServedOrder(shed))
            raise KeepEngineOrder(shed)
        if plan.search.start:
            return replace(plan, seat=seat)
        self.orders.expect(key, plan.patience)
        job = self.reranker.begin(request.pipeline, plan.query, request.deadline_seconds)
        return replace(plan, job=job, seat=seat)

    async def page(self, plan: Plan, answer: bytes | msgspec.Raw) -> tuple[dict[str, Any], Outcome]:
        """The caller's page of the widened answer. Raises KeepEngineOrder if it needs a replay."""
        start = time.perf_counter()
        response = WidenedResponse(answer, plan.widening, plan.request.window)
        metrics.stage_seconds("parse").observe(time.perf_counter() - start)
        try:
            with self.attempt([plan]):
                ranking, outcome = await self._rank(plan, response)
        except KeepEngineOrder as reason:
            ranking, outcome = None, reason.outcome
        return response.page(plan.search.start, plan.search.size, ranking), outcome

    @contextmanager
    def attempt(self, plans: Sequence[Plan]) -> Iterator[None]:
        """If the block gives up, these pages keep the engine's order, so later pages must too."""
        was_answered = False
        try:
            with never_fatal():
                try:
                    yield
                    was_answered = True
                except EngineUnreachable as error:
                    if not error.was_sent:
                        raise
                    raise degraded("widening_failed") from None
        except KeepEngineOrder as reason:
            was_answered = reason.outcome.reason == "deadline"
            for plan in plans:
                if not (plan.served or isinstance(reason, Rejected)):
                    self.orders.remember(plan.order_key, ServedOrder(reason.outcome))
            raise
        finally:
            for plan in plans:
                if plan.seat and plan.seat.hits:
                    self.admission.give_back(plan.seat, was_answered=was_answered)
                    if plan.job:
                        plan.job.abandon()
                        self.orders.stop_expecting(plan.order_key)

    async def _rank(self, plan: Plan, response: WidenedResponse) -> tuple[Ranking | None, Outcome]:
        hits, request, note = response.hits, plan.request, plan.search.scoring.note
        if not hits:
            return None, Outcome("applied", pipeline=request.name, window=request.window, note=note)
        if any(map(is_system_index, {hit.index for hit in hits})):
            raise skipped("system_index")
        scores = np.array([hit.score for hit in hits], dtype=np.float64)
        if not (scores[-1] >= 0 and (scores[:-1] >= scores[1:]).all()):
            raise skipped("unordered_scores")  # Missing, negative, or reordered by the engine.
        identities = response.identities()
        if not plan.job and (
            served := plan.served or await self.orders.recall(plan.order_key, plan.patience)
        ):
            if not served.ranking:
                raise KeepEngineOrder(served.outcome)
            if ranking := served.applied_to(identities, scores):
                return ranking, served.outcome

        if not request.pipeline.picture_field:
            safeguards.check_matched_fields(plan.query, response.main_texts())
        job = plan.job or self.reranker.begin(
            request.pipeline, plan.query, request.deadline_seconds
        )
        window = Window(
            plan.query.text,
            response.texts,
            scores,
            response.field_values,
            has_fences=plan.search.body.wishes is None,
        )
        result = await self.reranker.rank(job, window)
        outcome = result.outcome(request.name, request.window, note)
        ranking = result.ranking
        if (given := plan.search.body.assignment) and given.rival:
            ranking = await self._interleaved(job, window, ranking, given)
        self.orders.remember(plan.order_key, ServedOrder.of(outcome, ranking, identities, scores))
        return ranking, outcome

    async def _interleaved(
        self, job: Job, window: Window, ranking: Ranking, given: Assignment
    ) -> Ranking:
        rival, theirs = self.settings.pipeline_named(given.rival or "off"), np.arange(len(window))
        if rival.stages:
            rivals_job = self.reranker.begin(rival, job.query, job.seconds)
            try:
                theirs = (await self.reranker.rank(rivals_job, window)).ranking.order
            finally:
                rivals_job.abandon()
        order, given.teams[:] = team_draft(theirs, ranking.order, given.seed)
        return Ranking(order, window.engine_scores, (), np.empty((len(order), 0)))


def _query_of(search: Search, options: Options, fields: TextFields | None) -> QueryText:
    wishes = search.body.wishes
    if supplied := options.query or (wishes and wishes.query):
        return QueryText(supplied[:MAX_QUERY_CHARS], supplied=True, vector=options.query_vector)
    try:
        query = search.scoring.text(fields.non_text if fields else ())
    except KeepEngineOrder:
        if not wishes or wishes.lambda_ is None:
            raise
        query = QueryText("")  # Variety needs no query.
    return replace(query, supplied=wishes is not None, vector=options.query_vector)


@contextmanager
def never_fatal() -> Iterator[None]:
    """A fault in reranking costs the reranking, not the search."""
    try:
        yield
    except (KeepEngineOrder, HttpError, Refused):
        raise
    except Exception:
        log.exception("Reranking failed, so the search keeps the engine's order")
        raise degraded("internal_error") from None


def _first(*values: Any) -> Any:
    return next(value for value in values if value is not None)
