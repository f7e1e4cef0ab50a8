"""`_search` and `_search/template`."""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from es_rerank.protocol import templates
from es_rerank.protocol.body import Body, read_body
from es_rerank.protocol.media import json_body, require_json_answer
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.paths import read_params
from es_rerank.protocol.presentation import Presentation
from es_rerank.protocol.response import add_to_took
from es_rerank.protocol.widening import PAGE_PARAMS, max_answer_bytes
from es_rerank.proxy.answers import Answer, Forward, Rewritten
from es_rerank.proxy.messages import Call
from es_rerank.proxy.reranking import Reranking, never_fatal
from es_rerank.proxy.upstream import Upstream


@dataclass(frozen=True, slots=True)
class SearchEndpoint:
    upstream: Upstream
    reranking: Reranking

    async def search(self, call: Call, index: str, is_template: bool) -> Answer:
        try:
            with never_fatal():
                limit = self.reranking.settings.max_body_bytes
                body = read_body(json_body(call.headers, call.whole_body, limit))
                if body.had_options:
                    call = call.with_body(body.encode())
                if is_template:
                    return await self._rerank(*await self._render(call, index, body))
                return await self._rerank(call, index, body)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])

    async def _rerank(self, call: Call, index: str, body: Body) -> Rewritten:
        start = time.perf_counter()
        params = read_params(call.query)
        require_json_answer(call.headers, params)
        presentation = Presentation.read(params)
        plan = await self.reranking.plan(call, index, params, body)
        with self.reranking.attempt([plan]):
            widened = call.widened(plan.widening.body, PAGE_PARAMS)
            reply = await self.upstream.fetch(widened, max_answer_bytes([plan.search]))
            page, outcome = await self.reranking.page(plan, reply.body)
            add_to_took(page, time.perf_counter() - start - reply.seconds)
            rendered = presentation.render(page, keep_empty=self.upstream.is_elasticsearch)
        return Rewritten(reply, rendered, [outcome])

    async def _render(self, call: Call, index: str, template: Body) -> tuple[Call, str, Body]:
        """The plain search that the template stands for."""
        templates.require_known_params(read_params(call.query))
        self.reranking.choose(call, index, template)  # Spares the rendering if reranking is off.
        rendering = await self.upstream.fetch(replace(call, path="/_render/template", query=""))
        search = replace(call, path=call.path.rstrip("/").removesuffix("/template"))
        body = templates.rendered_search(template, rendering.body)
        return search.without(templates.IGNORED_PARAMS), index, body
