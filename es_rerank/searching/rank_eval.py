"""`_rank_eval`, of the order that the proxy serves."""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from es_rerank.engine.messages import Call
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.body import Body, read_body
from es_rerank.protocol.limits import MAX_SEARCHES, LimitExceeded
from es_rerank.protocol.media import json_body
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, skipped
from es_rerank.protocol.paths import read_params
from es_rerank.protocol.rank_eval import SEARCH_PARAMS, Evaluation, pinned
from es_rerank.protocol.response import HitsAnswer
from es_rerank.protocol.retrievers import Json
from es_rerank.searching.answers import Answer, Forward, held
from es_rerank.searching.concurrency import a_few_at_a_time
from es_rerank.searching.reranking import Reranking, never_fatal
from es_rerank.searching.search import SearchEndpoint


@dataclass(frozen=True, slots=True)
class RankEvalEndpoint:
    upstream: Upstream
    reranking: Reranking
    single: SearchEndpoint

    async def evaluate(self, call: Call, index: str) -> Answer:
        try:
            with never_fatal():
                limit = self.reranking.settings.max_body_bytes
                body = read_body(json_body(call.headers, call.whole_body, limit))
                evaluation, params = Evaluation.read(body), read_params(call.query)
                if len(evaluation.requests) > MAX_SEARCHES:
                    raise LimitExceeded(400, f"a _rank_eval of more than {MAX_SEARCHES} requests")
                path = call.path.rstrip("/").removesuffix("_rank_eval") + "_search"
                search = replace(call, method="POST", path=path, is_read=True)
                search = search.without(params.keys() - SEARCH_PARAMS)
                # One at a time, so that each is ranked as it would be on its own.
                rated = (self._served(search, index, evaluation, r) for r in evaluation.requests)
                served = await a_few_at_a_time(rated, 1)
                if not served:
                    raise skipped("unreadable_body")
                requests, outcomes = map(list, zip(*served, strict=True))
                if requests != evaluation.requests:
                    call = call.with_body(body.encode({"requests": requests}))
                return Forward(call, outcomes)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])

    async def _served(
        self, call: Call, index: str, evaluation: Evaluation, request: Json
    ) -> tuple[Json, Outcome]:
        """The request as the engine should rate it."""
        try:
            search, is_template = evaluation.search_of(request)
            if is_template:
                search = await self.single.render(call, search)
            given = evaluation.first_page(search)
            # It is assigned as any search is, but the visit is never ended, so leaves no record.
            page, _ = await self.single.visits.begin(call, index, {}, given)
        except KeepEngineOrder as reason:
            return request, reason.outcome
        asking = call.with_json(page.encode())
        answer = await self.single.answer(asking, index, page)
        [outcome] = answer.outcomes
        is_as_written = page.values == given.values and not search.had_options
        if isinstance(answer, Forward) and answer.call is asking and is_as_written:
            return request, outcome
        if (reply := await held(answer, self.upstream)).status != 200:
            return _failing(request, search), outcome
        return pinned(request, msgspec.json.decode(reply.body, type=HitsAnswer).hits.hits), outcome


def _failing(request: Json, search: Body) -> Json:
    """The engine will meet the same error, and report it in its own way."""
    return request | {"request": search.members} if "request" in request else request
