"""OpenSearch's `ext.rerank` and `ext.mmr`, on either engine."""

import pytest

from tests.integration.library import QUERY, SIZE
from tests.support.front import answer, in_front_of
from tests.support.http import walk
from tests.support.processes import serving

TEXTS = ["dog food for sale", "dog food for sale today", "dog food for sale here", "dog training"]
DOG_FOOD = {"match": {"text": "dog food"}}


@pytest.fixture(scope="module")
def offers(engine, new_index):
    vectors = [[1, 0], [0, 1], [1, 0.01], [1, 0.02]]
    vector = {"type": "dense_vector", "dims": 2} if engine.is_elasticsearch else {"type": "float"}
    documents = [{"text": text, "v": v} for text, v in zip(TEXTS, vectors, strict=True)]
    return new_index(documents, {"text": {"type": "text"}, "v": vector})


@pytest.mark.parametrize(
    ("query", "context"),
    [
        ({"match_all": {}}, {"query_text": "teach my puppy"}),
        (
            {"match": {"text": {"query": "teach my puppy dog"}}},
            {"query_text_path": "query.match.text.query"},
        ),
        ({"match": {"text": "teach my puppy dog"}}, {"query_text_path": "query.match.text.query"}),
    ],
)
def test_rerank_gives_the_text_to_rank_by(proxy, offers, query, context):
    ours = proxy.search(offers, {"query": query, "ext": {"rerank": {"query_context": context}}})
    assert (ours.outcome, ours.ids[0]) == ("applied; pipeline=default; window=100", "3")


def test_diversity_points_away_from_relevance(proxy, offers):
    def order(diversity, **more):
        mmr = {"diversity": diversity} | more
        return proxy.search(offers, {"query": DOG_FOOD, "ext": {"mmr": mmr}}).ids

    plain = proxy.search(offers, {"query": DOG_FOOD}).ids
    assert (order(0), plain[-1]) == (plain, "3")
    assert order(0.9)[:2] == [plain[0], "3"]
    assert order(0.9, vector_field_path="v")[:2] == ["0", "1"]
    assert order(0.9, candidates=3)[-1] == "3"


def test_mmr_needs_no_query_text(proxy, offers):
    ours = proxy.search(offers, {"query": {"match_all": {}}, "ext": {"mmr": {}}})
    assert (ours.outcome, ours.ids[:2]) == ("applied; pipeline=default; window=30", ["0", "3"])


def test_pages_add_up(proxy, library):
    context = {"query_context": {"query_text": "birds"}}
    hits = walk([proxy], library, {"query": QUERY, "ext": {"mmr": {}, "rerank": context}}, 10)
    assert len({hit["_id"] for hit in hits}) == len(hits) == SIZE


@pytest.mark.parametrize(
    "ext",
    [
        {"rerank": {}},
        {"rerank": {"query_context": {}}},
        {"rerank": {"query_context": {"query_text": "a", "query_text_path": "query"}}},
        {"rerank": {"query_context": {"query_text_path": "query.match"}}},
        {"rerank": {"query_context": {"query_text_path": "a" * 1001}}},
        {"mmr": {"diversity": 1.5}},
        {"mmr": {"candidates": -1}},
    ],
)
def test_a_bad_value_gets_opensearchs_kind_of_error(proxy, offers, ext):
    response = proxy.search(offers, {"query": DOG_FOOD, "ext": ext})
    assert (response.status, response.json["error"]["type"]) == (400, "illegal_argument_exception")


def test_a_request_that_names_a_search_pipeline_is_the_engines(engine, proxy, offers):
    body = {"query": DOG_FOOD, "ext": {"rerank": {"query_context": {"query_text": "a"}}}}
    ours, theirs = (each.search(offers, body, "?search_pipeline=own") for each in (proxy, engine))
    assert (ours.outcome, ours.untimed) == ("skipped; reason=engines_own", theirs.untimed)


def test_an_index_whose_own_pipeline_needs_the_extension_gets_it(engine, warm_cache, library):
    def needing(request, handler):
        if request.path.endswith("/_search"):
            return answer(handler, 200 if b"query_context" in request.body else 500)

    with in_front_of(engine.url) as front, serving(front.url, warm_cache()) as proxy:
        front.fault = needing
        ext = {"rerank": {"query_context": {"query_text": "rivers"}}}
        ours = proxy.search(library, {"query": QUERY, "ext": ext})
    assert (ours.status, ours.outcome) == (200, "skipped; reason=engines_own")
