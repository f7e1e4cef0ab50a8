"""A search as a user's visit: its part in an experiment, its id, and its record."""

import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from es_rerank import metrics
from es_rerank.engine.messages import Call
from es_rerank.engine.upstream import Upstream
from es_rerank.feedback.experiments import Interleave, State, Tune
from es_rerank.protocol.body import UNREADABLE, Body, decode_members
from es_rerank.protocol.directions import Assignment
from es_rerank.protocol.options import read_options
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome
from es_rerank.protocol.paths import index_path
from es_rerank.protocol.query_text import MAX_QUERY_CHARS, read_q, read_query
from es_rerank.protocol.response import Hit
from es_rerank.protocol.search import read_page
from es_rerank.protocol.ubi import Asked, QueryRecord, Served, Trial, now, read_asked
from es_rerank.protocol.values import as_id, value_at
from es_rerank.storage.spool import Record
from es_rerank.tracking.journal import Journal
from es_rerank.tracking.steering import Run, Steering

_MAX_LOGGED_HITS = 100


@dataclass(frozen=True, slots=True)
class Visit:
    asked: Asked
    index: str
    start: int
    size: int
    session: str | None
    experiment: str | None
    trial: Trial | None
    began: float
    has_ubi: bool


class _Listed(msgspec.Struct):
    hits: list[Hit] = []


class Visits:
    def __init__(
        self, upstream: Upstream, journal: Journal | None, steering: Steering | None
    ) -> None:
        self._upstream, self._journal, self._steering = upstream, journal, steering
        self._engine_logs: bool | None = None
        self.are_logged = journal is not None

    async def begin(
        self, call: Call, index: str, params: Mapping[str, str], body: Body
    ) -> tuple[Body, Visit | None]:
        """The body without `ext.ubi`, and with the pipeline that an experiment gives it."""
        has_ubi = "ubi" in body.extensions
        if not has_ubi and not (self._steering and self._steering.runs):
            return body, None
        index, asked = index or params.get("index", ""), Asked()
        if has_ubi:
            if not self._journal and await self._is_the_engines(call, index):
                return body, None
            asked, body = read_asked(body.extensions["ubi"]), body.without_extensions(["ubi"])
        options, attributes = read_options(call.own_headers, body), asked.query_attributes
        units = {
            "user": options.user or attributes.get("user_id") or asked.client_id,
            "session": options.session or attributes.get("session_id"),
        }
        asked.user_query = (asked.user_query or options.query or _typed(params, body))[
            :MAX_QUERY_CHARS
        ]
        asked.query_id = asked.query_id or str(uuid.uuid4())

        name = trial = None
        if options.pipeline is None and self._steering and (run := self._steering.run_for(index)):
            assignment, trial = self._assign(run, units[run.experiment.unit], asked.user_query)
            name, body = run.name, replace(body, assignment=assignment)
        start, size = 0, 1
        with suppress(KeepEngineOrder):
            start, size = read_page(params, body.values)
        if not (has_ubi or (trial and size)):
            return body, None
        session = str(units["session"])[:100] if units["session"] else None
        began = time.perf_counter()
        return body, Visit(asked, index, start, size, session, name, trial, began, has_ubi)

    def end(self, visit: Visit, answer: bytes, outcome: Outcome) -> tuple[bytes, Outcome]:
        """The answer with its `query_id`. One that is not a page of results stays as it is."""
        if visit.trial:
            outcome = replace(outcome, experiment=visit.experiment, variant=visit.trial.variant)
        try:
            members: dict[str, Any] = decode_members(answer)
            if "error" in members:
                return answer, outcome
            hits = msgspec.json.decode(members.get("hits", b"{}"), type=_Listed).hits
            ext = decode_members(members.get("ext", b"{}"))
        except UNREADABLE:
            return answer, outcome
        if self._journal and visit.size:  # A search for facets alone shows nothing to click.
            self._journal.note([_record(visit, hits[:_MAX_LOGGED_HITS], outcome)])
            metrics.events("search").inc(not visit.start)
        if not visit.has_ubi:
            return answer, outcome
        members["ext"] = ext | {"ubi": {"query_id": visit.asked.query_id}}
        encoded = msgspec.json.encode(members)
        is_pretty = answer.startswith(b"{\n")
        return msgspec.json.format(encoded, indent=2) + b"\n" if is_pretty else encoded, outcome

    def _assign(self, run: Run, unit: object, query: str) -> tuple[Assignment, Trial | None]:
        """Whoever takes no part gets the control, or what the experiment has arrived at."""
        assert self._steering
        experiment = run.experiment
        state = self._steering.state_of(run) or State(status="paused")
        parameter = experiment.parameter if isinstance(experiment, Tune) else None
        if state.status != "running" or not unit:
            value = experiment.variants(state)[0].value
            return Assignment(
                experiment.pipelines[-(state.status == "complete")], parameter, value
            ), None
        variant, trial = experiment.assign(run.id, state, str(unit))
        if isinstance(experiment, Interleave):
            seed = f"{trial.unit} {query}"
            return Assignment(
                experiment.pipelines[1], rival=experiment.pipelines[0], seed=seed, teams=trial.teams
            ), trial
        return Assignment(variant.pipeline, parameter, variant.value), trial

    async def _is_the_engines(self, call: Call, index: str) -> bool:
        """Whether it has the UBI plugin, whose log must not go quiet unless the proxy keeps one."""
        if self._engine_logs is None:
            asking = replace(call.get(f"{index_path(index or '_all')}/_search"), method="POST")
            reply = await self._upstream.fetch(asking.with_body(b'{"size":0,"ext":{"ubi":{}}}'))
            if reply.status == 200 or (reply.status == 400 and b"[ubi]" in reply.body):
                self._engine_logs = reply.status == 200
        return bool(self._engine_logs)


def _typed(params: Mapping[str, str], body: Body) -> str:
    with suppress(KeepEngineOrder):
        if "q" in params:
            return read_q(params["q"], None).text().text
        return read_query(body.values.get("query"), is_explicit=True).text().text
    return ""


def _record(visit: Visit, hits: Sequence[Hit], outcome: Outcome) -> Record:
    field, trial = visit.asked.object_id_field, visit.trial
    ids = [
        as_id(value_at(hit.source, field) or value_at(hit.fields, field)) if field else hit.id
        for hit in hits
    ]
    milliseconds = round((time.perf_counter() - visit.began) * 1000, 1)
    if trial:
        trial = replace(trial, teams=trial.teams[: len(hits)])
    served = Served(
        visit.index,
        visit.start,
        outcome.status,
        outcome.pipeline,
        milliseconds,
        visit.session,
        trial,
    )
    record = QueryRecord(
        **msgspec.structs.asdict(visit.asked),
        timestamp=now(),
        query_response_id=str(uuid.uuid4()),
        query_response_hit_ids=ids,
        es_rerank=served,
    )
    return Record(record.query_response_id, "queries", msgspec.json.encode(record))
