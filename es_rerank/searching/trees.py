"""Running a retriever tree: the engine answers its leaves, and the rest is done here."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from es_rerank.engine.messages import Call, Reply
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.protocol.body import Body
from es_rerank.protocol.leaves import Leaf, leaf_search, leaves_of, overall_search
from es_rerank.protocol.outcome import Outcome, skipped
from es_rerank.protocol.response import WidenedResponse
from es_rerank.protocol.retrievers import Compound, Diversify, TextSimilarity
from es_rerank.protocol.search import Search, read_search
from es_rerank.protocol.tree_page import Found, found_in, tree_page
from es_rerank.protocol.values import ValueFields
from es_rerank.protocol.widening import MAX_ANSWER_BYTES, NO_TEXT, widen
from es_rerank.searching.branches import Branches
from es_rerank.searching.reranking import Reranking

Send = Callable[[bytes, float], Awaitable[Reply]]
"""Has the engine answer one search body, within so many bytes. Raises Refused if it will not."""


@dataclass(frozen=True, slots=True)
class Tree:
    root: Compound
    body: Body
    index: str
    params: dict[str, str]


async def run_tree(
    reranking: Reranking, call: Call, tree: Tree, send: Send
) -> tuple[Reply, dict[str, Any], Outcome]:
    """The slowest of the engine's replies, the page, and what happened."""
    is_elasticsearch = await reranking.upstream.identify(call)
    shared = tree.body.changed({}, without=["retriever"])
    page = read_search(tree.index, tree.params, shared, ["pit"], is_tree=True)
    leaves = list(leaves_of(tree.root, is_elasticsearch))
    request = reranking.choose(call, tree.index, tree.body)
    fields = _fields(reranking, tree.root, request.pipeline)
    widenings = [
        widen(_search(page, leaf, leaves), leaf.window, NO_TEXT, fields, is_elasticsearch)
        for leaf in leaves
    ]
    if len(leaves) > 1:
        overall = _search_of(page, overall_search(tree.body, leaves))
        widenings.append(widen(overall, 0, NO_TEXT, ValueFields(), is_elasticsearch))

    key = hashlib.sha256(
        call.caller() + page.selection() + bytes(tree.body.members["retriever"])
    ).digest()
    with Branches(reranking, request, key, page.start == 0) as branches:
        branches.begin(sum(leaf.window for leaf in leaves))
        sending = (send(each.body, 2 * MAX_ANSWER_BYTES / len(widenings)) for each in widenings)
        replies = await _all(*sending)
        responses = [
            WidenedResponse(reply.body, widening, None, may_be_partial=True)
            for reply, widening in zip(replies, widenings, strict=True)
        ]
        branches.found = {
            id(leaf.retriever): found_in(response)
            for leaf, response in zip(leaves, responses, strict=False)
        }
        hits: list[Found] = await branches.hits_of(tree.root)
    slowest = max(replies, key=lambda reply: reply.seconds)
    return slowest, tree_page(page, responses, hits, branches.has_cut), branches.outcome(tree.root)


def _search(page: Search, leaf: Leaf, leaves: list[Leaf]) -> Search:
    return _search_of(page, leaf_search(page.body, leaf, leaves))


def _search_of(page: Search, body: Body) -> Search:
    return msgspec.structs.replace(page, body=body, start=0, size=0)


def _fields(reranking: Reranking, root: Compound, own: Pipeline) -> ValueFields:
    """Those that the retrievers name, and those that their pipelines read."""
    vectors = {each.field for each in root.walk() if isinstance(each, Diversify)}
    if len(vectors) > 1:
        raise skipped("retriever")
    fields = ValueFields(vector=next(iter(vectors), None))
    for each in root.walk():
        if isinstance(each, TextSimilarity):
            name = each.inference_id
            pipeline = own if name is None else reranking.settings.scorer_named(name)[1]
            fields = fields.merged(ValueFields(others=(each.field,))).merged(pipeline.value_fields)
    return fields


async def _all(*sending: Awaitable[Reply]) -> list[Reply]:
    """The first leaf's error wins, whichever comes first, so that it can be repeated."""
    replies = await asyncio.gather(*sending, return_exceptions=True)
    for reply in replies:
        if isinstance(reply, BaseException):
            raise reply
    return [reply for reply in replies if isinstance(reply, Reply)]
