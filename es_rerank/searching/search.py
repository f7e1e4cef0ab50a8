"""`_search` and `_search/template`."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from es_rerank.engine.messages import Call, Refused, Reply
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol import templates
from es_rerank.protocol.body import Body, read_body
from es_rerank.protocol.media import json_body, require_json_answer
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, skipped
from es_rerank.protocol.paths import read_params
from es_rerank.protocol.presentation import Presentation
from es_rerank.protocol.response import add_to_took
from es_rerank.protocol.widening import PAGE_PARAMS, max_answer_bytes
from es_rerank.searching.answers import Answer, Forward, Rewritten, held
from es_rerank.searching.dialects import translated
from es_rerank.searching.reranking import Reranking, never_fatal
from es_rerank.searching.trees import Tree, run_tree
from es_rerank.tracking.visits import Visits


@dataclass(frozen=True, slots=True)
class SearchEndpoint:
    upstream: Upstream
    reranking: Reranking
    visits: Visits

    async def search(self, call: Call, index: str, is_template: bool) -> Answer:
        try:
            with never_fatal():
                limit = self.reranking.settings.max_body_bytes
                body = read_body(json_body(call.headers, call.whole_body, limit))
                if body.had_options:
                    call = call.with_body(body.encode())
                if not is_template:
                    return await self._visited(call, index, body)
                templates.require_known_params(read_params(call.query))
                self.require_worth_rendering(call, [(index, body)])
                rendered = await self.render(call, body)
                plain = replace(call, path=call.path.rstrip("/").removesuffix("/template"))
                plain = plain.without(templates.IGNORED_PARAMS).with_body(rendered.encode())
                return await self._visited(plain, index, rendered)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])

    async def _visited(self, call: Call, index: str, given: Body) -> Answer:
        params = {}
        with suppress(KeepEngineOrder):  # `ext.ubi` must be taken out in any case.
            params = read_params(call.query)
        body, visit = await self.visits.begin(call, index, params, given)
        if not visit:
            return await self.answer(call, index, body)
        if visit.has_ubi:
            call = call.with_body(body.encode())
        answer = await self.answer(call, index, body)
        reply = await held(answer, self.upstream)
        page, outcome = self.visits.end(visit, reply.body, answer.outcomes[0])
        return Rewritten(reply, page, [outcome])

    async def answer(self, call: Call, index: str, body: Body) -> Answer:
        """`call` is what the engine gets if the search is not reranked."""
        plain = call
        try:
            with never_fatal():
                params = read_params(call.query)
                search = translated(self.reranking, call, index, params, body)
                if isinstance(search, Body) and search is not body:
                    plain = call.with_body(search.encode())
                return await self._rerank(plain, index, params, search)
        except KeepEngineOrder as reason:
            if plain is call or "rerank" not in body.extensions:
                return Forward(plain, [reason.outcome])
            return await self._either(plain, call, reason.outcome)
        except Refused as refused:
            return Rewritten.unchanged(refused.reply, Outcome("skipped", "engine_error"))

    def require_worth_rendering(self, call: Call, searches: Iterable[tuple[str, Body]]) -> None:
        """Each is an index and a template. With none to log or rerank, the engine renders them."""
        are_on = (self.reranking.is_on(call, index, body) for index, body in searches)
        if not (self.visits.are_logged or any(are_on)):
            raise skipped("pipeline_off")

    async def render(self, call: Call, template: Body) -> Body:
        """The plain search that the template stands for."""
        asking = replace(call, method="POST", path="/_render/template", query="")
        rendering = await self.upstream.fetch(asking.with_json(template.encode()))
        return templates.rendered_search(template, rendering.body)

    async def _either(self, plain: Call, original: Call, outcome: Outcome) -> Rewritten:
        """An index's default search pipeline may be unable to do without `ext.rerank`."""
        reply = await self.upstream.fetch(plain)
        if reply.status != 200 and (own := await self.upstream.fetch(original)).status == 200:
            return Rewritten.unchanged(own, skipped("engines_own").outcome)
        return Rewritten.unchanged(reply, outcome)

    async def _rerank(
        self, call: Call, index: str, params: dict[str, str], search: Body | Tree
    ) -> Rewritten:
        start = time.perf_counter()
        require_json_answer(call.headers, params)
        presentation = Presentation.read(params)

        async def send(body: bytes, max_bytes: float) -> Reply:
            reply = await self.upstream.fetch(call.without(PAGE_PARAMS).with_body(body), max_bytes)
            if reply.status != 200:
                raise Refused(reply)
            return reply

        if isinstance(search, Tree):
            reply, page, outcome = await run_tree(self.reranking, call, search, send)
        else:
            plan = await self.reranking.plan(call, index, params, search)
            with self.reranking.attempt([plan]):
                widened = call.widened(plan.widening.body, PAGE_PARAMS)
                reply = await self.upstream.fetch(widened, max_answer_bytes([plan.search]))
                page, outcome = await self.reranking.page(plan, reply.body)
        add_to_took(page, time.perf_counter() - start - reply.seconds)
        rendered = presentation.render(page, keep_empty=self.upstream.is_elasticsearch)
        return Rewritten(reply, rendered, [outcome])
