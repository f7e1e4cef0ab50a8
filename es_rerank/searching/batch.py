"""The ordinary searches of an `_msearch`: each is reranked, or left alone, on its own merits."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Any, Self

from es_rerank.engine.messages import Call, Reply
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.body import UNREADABLE, Body, decode_elements, decode_members, read_body
from es_rerank.protocol.media import require_json_answer
from es_rerank.protocol.msearch import Item, join_items
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, degraded
from es_rerank.protocol.paths import read_params
from es_rerank.protocol.presentation import PRESENTATION_PARAMS, Presentation
from es_rerank.protocol.response import add_to_took
from es_rerank.protocol.widening import max_answer_bytes
from es_rerank.searching.answers import Answer, Forward, Rewritten
from es_rerank.searching.reranking import Plan, Reranking

# The other URL parameters of an `_msearch` do not bear on whether its searches can be reranked.
_INHERITED_PARAMS = ("index", "routing", "search_type")
_UNREADABLE_BODY = Outcome("skipped", "unreadable_body")


@dataclass(slots=True)
class Entry:
    original: Item
    """Without the proxy's options."""
    body: Body | None
    outcome: Outcome = _UNREADABLE_BODY
    plan: Plan | None = None
    response: Any = None
    is_translated: bool = False

    @classmethod
    def read(cls, item: Item) -> Self:
        try:
            body = read_body(item.body)
        except KeepEngineOrder:
            return cls(item, None)
        return cls(replace(item, body=body.encode()) if body.had_options else item, body)

    def translate(self, body: Body) -> None:
        self.original = replace(self.original, body=body.encode())
        self.body, self.is_translated = body, True

    @property
    def widened(self) -> Item:
        return replace(self.original, body=self.plan.widening.body) if self.plan else self.original


@dataclass(frozen=True, slots=True)
class Batch:
    upstream: Upstream
    reranking: Reranking

    async def rerank(self, call: Call, index: str, lead: bytes, searches: list[Entry]) -> Answer:
        """Raises KeepEngineOrder if all of them should go to the engine as they are."""
        start = time.perf_counter()
        params = read_params(call.query)
        require_json_answer(call.headers, params)
        presentation = Presentation.read(params)
        plans: list[Plan] = []
        with self.reranking.attempt(plans):
            # Every one must end inside this block, which frees what their plans hold.
            planning = (self._plan(call, index, search, plans) for search in searches)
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

    async def _plan(self, call: Call, index: str, search: Entry, plans: list[Plan]) -> None:
        try:
            if search.body:
                target = target_of(call, index, search.original)
                search.plan = await self.reranking.plan(call, *target, search.body)
                plans.append(search.plan)
        except KeepEngineOrder as reason:
            search.outcome = reason.outcome

    async def _send(
        self, call: Call, lead: bytes, searches: list[Entry]
    ) -> tuple[Reply, dict[str, Any]]:
        """Gives each search its response: to the widened form while it has a plan."""
        body = join_items(lead, (search.widened for search in searches))
        widened = call.widened(body, PRESENTATION_PARAMS)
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

    async def _page(self, search: Entry, own_time_from: float) -> None:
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


def target_of(call: Call, index: str, item: Item) -> tuple[str, dict[str, str]]:
    """The item's index expression, and its parameters with those that it inherits."""
    params = read_params(call.query)
    index, own = item.target(index)
    return index, {name: params[name] for name in _INHERITED_PARAMS if name in params} | own
