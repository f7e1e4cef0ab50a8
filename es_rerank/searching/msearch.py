"""`_msearch` and `_msearch/template`. Retriever trees run apart from the other searches."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from es_rerank.engine.messages import Call, Refused, Reply
from es_rerank.engine.upstream import Upstream
from es_rerank.protocol.body import UNREADABLE, decode_elements, decode_members
from es_rerank.protocol.media import json_body, require_json_answer
from es_rerank.protocol.msearch import MAX_WIDENED, Item, join_items, split_items
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, degraded, skipped
from es_rerank.protocol.paths import read_params
from es_rerank.protocol.presentation import PRESENTATION_PARAMS, Presentation
from es_rerank.protocol.response import add_to_took
from es_rerank.searching.answers import Answer, Forward, Rewritten, held
from es_rerank.searching.batch import Batch, Entry, target_of
from es_rerank.searching.concurrency import a_few_at_a_time
from es_rerank.searching.dialects import translated
from es_rerank.searching.reranking import Reranking, never_fatal
from es_rerank.searching.search import SearchEndpoint
from es_rerank.searching.trees import Tree, run_tree
from es_rerank.tracking.visits import Visit

# It keeps a tree's place among the other searches.
_NOTHING = b'{"size":0,"query":{"match_none":{}}}'


@dataclass(frozen=True, slots=True)
class MsearchEndpoint:
    upstream: Upstream
    reranking: Reranking
    single: SearchEndpoint
    plain: Batch

    async def search(self, call: Call, index: str, is_template: bool) -> Answer:
        try:
            with never_fatal():
                limit = self.reranking.settings.max_body_bytes
                lead, items = split_items(json_body(call.headers, call.whole_body, limit))
                searches = [Entry.read(item) for item in items]
                if any(search.body and search.body.had_options for search in searches):
                    call = call.with_body(join_items(lead, (s.original for s in searches)))
                if is_template:
                    self._require_worth_rendering(call, index, searches)
                    searches = await a_few_at_a_time(self._rendered(call, s) for s in searches)
                    call = replace(call, path=call.path.rstrip("/").removesuffix("/template"))
                visits = [await self._visit(call, index, search) for search in searches]
                trees = {
                    at: t for at, s in enumerate(searches) if (t := self._tree(call, index, s))
                }
                if is_template or any(search.is_translated for search in searches):
                    call = call.with_body(join_items(lead, (s.original for s in searches)))
                if len(searches) > MAX_WIDENED:
                    raise skipped("too_large")
                if trees or any(visits):
                    return await self._in_parts(call, index, lead, searches, trees, visits)
                return await self.plain.rerank(call, index, lead, searches)
        except KeepEngineOrder as reason:
            return Forward(call, [reason.outcome])
        except Refused as refused:
            return Rewritten.unchanged(refused.reply, Outcome("skipped", "engine_error"))

    def _require_worth_rendering(self, call: Call, index: str, templates: list[Entry]) -> None:
        if len(templates) > MAX_WIDENED:
            raise skipped("too_large")
        readable = ((target_of(call, index, t.original)[0], t.body) for t in templates if t.body)
        self.single.require_worth_rendering(call, readable)

    async def _rendered(self, call: Call, template: Entry) -> Entry:
        if not template.body:
            raise skipped("template")
        body = await self.single.render(call, template.body)
        return Entry(Item(template.original.header, body.encode()), body)

    async def _visit(self, call: Call, index: str, search: Entry) -> Visit | None:
        with suppress(KeepEngineOrder):
            if search.body:
                target = target_of(call, index, search.original)
                body, visit = await self.single.visits.begin(call, *target, search.body)
                if body is not search.body:
                    search.translate(body)
                return visit
        return None

    def _tree(self, call: Call, index: str, search: Entry) -> Tree | None:
        """Any other dialect is translated where it stands."""
        try:
            if search.body:
                found = translated(
                    self.reranking, call, *target_of(call, index, search.original), search.body
                )
                if isinstance(found, Tree):
                    return found
                if found is not search.body:
                    search.translate(found)
        except KeepEngineOrder as reason:
            search.body, search.outcome = None, reason.outcome
        return None

    async def _in_parts(
        self,
        call: Call,
        index: str,
        lead: bytes,
        searches: list[Entry],
        trees: dict[int, Tree],
        visits: list[Visit | None],
    ) -> Answer:
        start, params = time.perf_counter(), read_params(call.query)
        require_json_answer(call.headers, params)
        presentation, bare = Presentation.read(params), call.without(PRESENTATION_PARAMS)
        others = [
            Entry(Item(search.original.header, _NOTHING), None) if at in trees else search
            for at, search in enumerate(searches)
        ]
        try:
            rest = bare.with_body(join_items(lead, (search.original for search in others)))
            answer = await self.plain.rerank(rest, index, lead, others)
        except KeepEngineOrder as reason:
            answer = Forward(rest, [reason.outcome] * len(others))
        members, responses = _split(reply := await held(answer, self.upstream))
        outcomes = list(answer.outcomes)
        running = (self._run(bare, lead, searches[at].original, tree) for at, tree in trees.items())
        for at, (response, outcome) in zip(trees, await a_few_at_a_time(running), strict=True):
            responses[at], outcomes[at] = response, outcome
        for at, visit in enumerate(visits):
            if visit:
                page = msgspec.json.encode(responses[at])
                page, outcomes[at] = self.single.visits.end(visit, page, outcomes[at])
                responses[at] = msgspec.Raw(page)
        members["responses"] = responses
        add_to_took(members, time.perf_counter() - start - reply.seconds)
        rendered = presentation.render(members, keep_empty=self.upstream.is_elasticsearch)
        return Rewritten(reply, rendered, outcomes)

    async def _run(self, call: Call, lead: bytes, item: Item, tree: Tree) -> tuple[Any, Outcome]:
        errors = []

        async def send(body: bytes, max_bytes: float) -> Reply:
            alone = call.with_body(join_items(lead, [Item(item.header, body)]))
            reply = await self.upstream.fetch(alone, max_bytes)
            reply.body = bytes(_split(reply)[1][0])
            if reply.body.lstrip(b"{ ").startswith(b'"error"'):
                errors.append(msgspec.Raw(reply.body))
                raise Refused(reply)
            return reply

        try:
            try:
                _, page, outcome = await run_tree(self.reranking, call, tree, send)
                return page, outcome
            except KeepEngineOrder as reason:
                return msgspec.Raw((await send(item.body, math.inf)).body), reason.outcome
        except Refused:
            if not errors:
                raise  # A search that cannot be parsed fails the whole `_msearch`.
            return errors[0], Outcome("skipped", "engine_error")


def _split(reply: Reply) -> tuple[dict[str, Any], list[Any]]:
    if reply.status != 200:
        raise Refused(reply)
    try:
        members = decode_members(reply.body)
        return members, decode_elements(members["responses"])
    except (*UNREADABLE, KeyError):
        raise degraded("widening_failed") from None
