"""Recognising a search that asks for reranking in one of the engines' own ways."""

from es_rerank.engine.messages import Call
from es_rerank.errors import Problem
from es_rerank.protocol import extensions
from es_rerank.protocol.body import Body
from es_rerank.protocol.leaves import as_plain_search
from es_rerank.protocol.outcome import skipped
from es_rerank.protocol.retrievers import (
    Compound,
    Standard,
    TextSimilarity,
    read_tree,
    require_room,
)
from es_rerank.protocol.search import read_page
from es_rerank.searching.reranking import Reranking
from es_rerank.searching.trees import Tree


def translated(
    reranking: Reranking, call: Call, index: str, params: dict[str, str], body: Body
) -> Body | Tree:
    """The same body if it is an ordinary search. Raises KeepEngineOrder if it is the engine's."""
    has_extension = not extensions.NAMES.isdisjoint(body.extensions)
    if not has_extension and "retriever" not in body.values:
        return body
    index = index or params.get("index", "")
    if not reranking.is_on(call, index, body):
        raise skipped("pipeline_off")
    if "retriever" in body.values:
        root = read_tree(body.values, params)
        if isinstance(root, Compound):
            _require_known_models(reranking, root)
            if "size" in params or "size" in body.values:
                require_room(root, read_page(params, body.values)[1])
            return Tree(root, body, index, params)
        assert isinstance(root, Standard)
        body = as_plain_search(body, root)
    return extensions.as_ordinary_search(body, params) if has_extension else body


def _require_known_models(reranking: Reranking, root: Compound) -> None:
    for retriever in root.walk():
        if isinstance(retriever, TextSimilarity) and retriever.inference_id is not None:
            try:
                reranking.settings.scorer_named(retriever.inference_id)
            except Problem:
                raise skipped("engines_own") from None
