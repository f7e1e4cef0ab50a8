"""`/_rerank/v2/rerank`: texts in and scores out, in the shape of Cohere's API."""

import asyncio
import uuid
from typing import Annotated

import msgspec
from aiohttp import web

from es_rerank.engine.messages import Headers
from es_rerank.errors import Problem
from es_rerank.models.kinds import CHARS_PER_TOKEN
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.texts import judge, window_of_texts
from es_rerank.protocol.body import UNREADABLE, Body
from es_rerank.protocol.errors import HttpError, bad_request
from es_rerank.protocol.limits import MAX_QUERY_LENGTH
from es_rerank.protocol.media import inflated
from es_rerank.protocol.options import MAX_DEADLINE_MS, MAX_WINDOW, read_options
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome
from es_rerank.proxy.guards import refuse_other_sites, require_token
from es_rerank.proxy.streaming import take_whole_body
from es_rerank.ranking.arrays import Floats, Indices
from es_rerank.ranking.fusion import sigmoid
from es_rerank.searching.answers import announce, json_response
from es_rerank.searching.reranking import Reranking, never_fatal

# These texts are often new, and their caller has no other order to show meanwhile.
DEADLINE_MS = 20_000

_Count = Annotated[int, msgspec.Meta(ge=1)]


class _Document(msgspec.Struct):
    text: str


class _Request(msgspec.Struct):
    query: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=MAX_QUERY_LENGTH)]
    documents: Annotated[list[str | _Document], msgspec.Meta(min_length=1, max_length=MAX_WINDOW)]
    model: str | None = None
    top_n: _Count | None = None
    max_tokens_per_doc: _Count | None = None

    @property
    def texts(self) -> list[str]:
        longest = (self.max_tokens_per_doc or 4096) * CHARS_PER_TOKEN
        return [(each if isinstance(each, str) else each.text)[:longest] for each in self.documents]


class CohereEndpoint:
    def __init__(self, reranking: Reranking) -> None:
        self._reranking = reranking

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            return await self._answer(request)
        except HttpError as error:
            message = str(error).encode(errors="replace").decode()
            return json_response(error.status, msgspec.json.encode({"message": message}))

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        settings = self._reranking.settings
        refuse_other_sites(request)
        if settings.rerank_key:
            require_token(request, settings.rerank_key, "rerank_key")
        body = await take_whole_body(request, settings.max_body_bytes)
        try:
            data = inflated(request.headers, body, settings.max_body_bytes)
            asked = msgspec.json.decode(data, type=_Request)
        except (*UNREADABLE, KeepEngineOrder) as error:
            raise bad_request(f"invalid request: {error}") from None
        try:
            name, pipeline = settings.scorer_named(asked.model or settings.pipeline)
        except Problem as problem:
            raise HttpError(404, "resource_not_found_exception", str(problem)) from None
        if pipeline.value_fields.names:
            raise bad_request(f"the pipeline {name!r} reads fields, which plain texts do not have")
        given = read_options(request.headers, Body({}, {})).deadline_ms
        seconds = min(DEADLINE_MS if given is None else given, MAX_DEADLINE_MS) / 1000

        admission = self._reranking.admission
        if not (seat := admission.admit(len(asked.documents), seconds)):
            raise HttpError(429, "too_many_requests", "es_rerank is overloaded; try again")
        try:
            order, scores, outcome = await self._ranked(asked, name, pipeline, seconds)
        finally:
            admission.give_back(seat, was_answered=False)
        best = zip(order[: asked.top_n].tolist(), scores.tolist(), strict=False)
        meta: dict[str, object] = {"api_version": {"version": "2"}}
        if outcome.status != "applied":
            meta["warnings"] = [str(outcome)]
        results = [{"index": at, "relevance_score": score} for at, score in best]
        announce([outcome], headers := Headers())
        answer = {"id": str(uuid.uuid4()), "results": results, "meta": meta}
        return json_response(200, msgspec.json.encode(answer), headers)

    async def _ranked(
        self, asked: _Request, name: str, pipeline: Pipeline, seconds: float
    ) -> tuple[Indices, Floats, Outcome]:
        """If no model can be used, BM25 over the texts decides."""
        window, given = await asyncio.to_thread(window_of_texts, asked.query, asked.texts, None)
        try:
            with never_fatal():
                ranking, result = await judge(self._reranking.reranker, pipeline, window, seconds)
        except KeepEngineOrder as reason:
            return given, window.engine_scores - 1, reason.outcome
        scores = sigmoid(ranking.scores) if pipeline.gives_logits else ranking.scores.clip(0, 1)
        return given[ranking.order], scores, result.outcome(name, len(given))
