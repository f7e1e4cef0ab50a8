"""`_search` and `_search/template`."""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from es_rerank.engine.messages import Call, Refused, Reply
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol import templates
from es_rerank.protocol.body import Body, read_body
from es_rerank.protocol.media import json_body, require_json_answer
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome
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
                if not self.visits.are_logged:
                    self.reranking.require_on(call, index, body)
                rendered = await self.render(call, body)
                plain = replace(call, path=call.path.rstrip("/").removesuffix("/template"))
                plain = plain.without(templates.IGNORED_PARAMS).with_body(rendered.encode())
                return await self._visited(plain, index, rendered)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])

    async def _visited(self, call: Call, index: str, given: Body) -> Answer:
        body, visit = await self.visits.begin(call, index, read_params(call.query), given)
        if not visit:
            return await self.answer(call, index, body)
        answer = await self.answer(call.with_body(body.encode()), index, body)
        reply = await held(answer, self.upstream)
        page, outcome = self.visits.end(visit, reply.body, answer.outcomes[0])
        return Rewritten(reply, page, [outcome])

    async def answer(self, call: Call, index: str, body: Body) -> Answer:
        """`call` is what the engine gets if the search is not reranked."""
        try:
            with never_fatal():
                params = read_params(call.query)
                search = translated(self.reranking, call, index, params, body)
                if isinstance(search, Body) and search is not body:
                    call = call.with_body(search.encode())
                return await self._rerank(call, index, params, search)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])
        except Refused as refused:
            return Rewritten(
                refused.reply, refused.reply.body, [Outcome("skipped", "engine_error")]
            )

    async def render(self, call: Call, template: Body) -> Body:
        """The plain search that the template stands for."""
        asking = replace(call, method="POST", path="/_render/template", query="")
        rendering = await self.upstream.fetch(asking.with_json(template.encode()))
        return templates.rendered_search(template, rendering.body)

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
