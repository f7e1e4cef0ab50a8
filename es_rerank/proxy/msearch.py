"""`_msearch`: each search is reranked, or left alone, on its own merits."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Any

from es_rerank.protocol.body import UNREADABLE, Body, decode_elements, decode_members, read_body
from es_rerank.protocol.media import json_body, require_json_answer
from es_rerank.protocol.msearch import MAX_WIDENED, Item, join_items, split_items
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, degraded, skipped
from es_rerank.protocol.paths import read_params
from es_rerank.protocol.presentation import Presentation
from es_rerank.protocol.response import add_to_took
from es_rerank.protocol.widening import max_answer_bytes
from es_rerank.proxy.answers import Answer, Forward, Rewritten
from es_rerank.proxy.messages import Call, Reply
from es_rerank.proxy.reranking import Plan, Reranking, never_fatal
from es_rerank.proxy.upstream import Upstream

# The other URL parameters of an `_msearch` do not bear on whether its searches can be reranked.
_INHERITED_PARAMS = ("index", "routing", "search_type")
_UNREADABLE_BODY = Outcome("skipped", "unreadable_body")


@dataclass(slots=True)
class _Search:
    original: Item
    """Without the proxy's options."""
    body: Body | None
    outcome: Outcome = _UNREADABLE_BODY
    plan: Plan | None = None
    response: Any = None

    @property
    def widened(self) -> Item:
        return replace(self.original, body=self.plan.widening.body) if self.plan else self.original


@dataclass(frozen=True, slots=True)
class MsearchEndpoint:
    upstream: Upstream
    reranking: Reranking

    async def search(self, call: Call, index: str) -> Answer:
        try:
            with never_fatal():
                limit = self.reranking.settings.max_body_bytes
                lead, items = split_items(json_body(call.headers, call.whole_body, limit))
                searches = [_read(item) for item in items]
                if any(search.body and search.body.had_options for search in searches):
                    call = call.with_body(join_items(lead, (s.original for s in searches)))
                return await self._rerank(call, index, lead, searches)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])

    async def _rerank(self, call: Call, index: str, lead: bytes, searches: list[_Search]) -> Answer:
        start = time.perf_counter()
        if len(searches) > MAX_WIDENED:
            raise skipped("too_large")
        params = read_params(call.query)
        require_json_answer(call.headers, params)
        presentation = Presentation.read(params)
        inherited = {name: params[name] for name in _INHERITED_PARAMS if name in params}
        plans: list[Plan] = []
        with self.reranking.attempt(plans):
            # Every one must end inside this block, which frees what their plans hold.
            planning = (self._plan(call, index, inherited, search, plans) for search in searches)
            for error in filter(None, await asyncio.gather(*planning, return_exceptions=True)):
                raise error
            if not plans:
                return Forward(call, [search.outcome for search in searches])
            reply, members = await self._send(call, lead, searches)
            await asyncio.gather(*(self._page(s, start + reply.seconds) for s in searches))
            if replays := [search for search in searches if search.response is None]:
                await self._send(call, lead, replays)
            members["responses"] = [search.response for search in searches]
            add_to_took(members, time.perf_counter() - start - reply.seconds)
            rendered = presentation.render(members, keep_empty=self.upstream.is_elasticsearch)
        return Rewritten(reply, rendered, [search.outcome for search in searches])

    async def _plan(
        self, call: Call, index: str, params: dict[str, str], search: _Search, plans: list[Plan]
    ) -> None:
        try:
            if search.body:
                index, own_params = search.original.target(index)
                search.plan = await self.reranking.plan(
                    call, index, params | own_params, search.body
                )
                plans.append(search.plan)
        except KeepEngineOrder as reason:
            search.outcome = reason.outcome

    async def _send(
        self, call: Call, lead: bytes, searches: list[_Search]
    ) -> tuple[Reply, dict[str, Any]]:
        """Gives each search its response: to the widened form while it has a plan."""
        body = join_items(lead, (search.widened for search in searches))
        widened = call.widened(body, {"filter_path", "pretty"})
        limit = max_answer_bytes(search.plan.search for search in searches if search.plan)
        reply = await self.upstream.fetch(widened, limit)
        try:
            members = decode_members(reply.body)
            responses = decode_elements(members["responses"])
            for search, response in zip(searches, responses, strict=True):
                search.response = response
        except (*UNREADABLE, KeyError):
            raise degraded("widening_failed") from None
        return reply, members

    async def _page(self, search: _Search, own_time_from: float) -> None:
        """Leaves a search that needs a replay with neither plan nor response."""
        if plan := search.plan:
            try:
                with self.reranking.attempt([plan]):
                    search.response, search.outcome = await self.reranking.page(
                        plan, search.response
                    )
                    add_to_took(search.response, time.perf_counter() - own_time_from)
            except KeepEngineOrder as reason:
                search.plan, search.response, search.outcome = None, None, reason.outcome


def _read(item: Item) -> _Search:
    try:
        body = read_body(item.body)
    except KeepEngineOrder:
        return _Search(item, None)
    return _Search(replace(item, body=body.encode()) if body.had_options else item, body)
