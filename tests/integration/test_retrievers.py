"""Elasticsearch's retrievers, on either engine. Expected values come from plain searches."""

import math

import pytest

from es_rerank.models.cross_encoder import LocalCrossEncoder
from es_rerank.settings import Settings
from tests.integration.library import unseen_search
from tests.support.http import walk
from tests.support.processes import run, serving

RIVERS, BIRDS = {"match": {"body": "mountain rivers"}}, {"match": {"title": "hidden birds"}}
OLD = {"range": {"year": {"lt": 1950}}}
AGGS = {"aggs": {"years": {"stats": {"field": "year"}}}}
PETS = [
    {"title": "dog tax forms", "text": "What a hungry dog likes to eat", "v": [1, 0, 0]},
    {
        "title": "dog food and meals",
        "text": "The dog licence fee is due in April",
        "v": [1, 0.01, 0],
    },
    {"title": "dog", "text": ["Walking a dog", "in the rain"], "v": [0, 1, 0]},
    {"title": "dog without text"},
]
DOGS = {"standard": {"query": {"constant_score": {"filter": {"match": {"title": "dog"}}}}}}
HUNGER = "what should I feed my pet"


def standard(query, **more):
    return {"standard": {"query": query} | more}


def reranker(child=DOGS, field="text", text=HUNGER, **more):
    options = {"retriever": child, "field": field, "inference_text": text} | more
    return {"text_similarity_reranker": options}


def rrf(*children, **more):
    return {"rrf": {"retrievers": list(children)} | more}


def diversify(child=DOGS, **more):
    return {"diversify": {"type": "mmr", "field": "v", "lambda": 0.5, "retriever": child} | more}


def scores(response):
    return {hit["_id"]: hit["_score"] for hit in response.hits}


@pytest.fixture(scope="module")
def pets(engine, new_index):
    vector = {"type": "dense_vector", "dims": 3} if engine.is_elasticsearch else {"type": "float"}
    return new_index(PETS, {"v": vector, "title": {"type": "text"}, "text": {"type": "text"}})


@pytest.mark.parametrize("more", [{}, {"min_score": 1.0}, {"sort": ["year", "shelf"]}])
def test_standard_is_the_plain_search_that_it_stands_for(engine, proxy, library, more):
    tree = {"retriever": standard(RIVERS, filter=OLD, **more)} | AGGS
    plain = {"query": {"bool": {"must": RIVERS, "filter": OLD}}} | more | AGGS
    assert proxy.search(library, tree).untimed == proxy.search(library, plain).untimed
    if engine.is_elasticsearch:
        assert (
            proxy.pipeline("same").search(library, tree).untimed
            == engine.search(library, tree).untimed
        )


def test_rrf(engine, proxy, library):
    children = standard(RIVERS), {"retriever": standard(BIRDS), "weight": 2}
    tree = rrf(*children, rank_constant=5, rank_window_size=30, filter=OLD)
    ours = proxy.search(library, {"retriever": tree, "size": 30} | AGGS)
    expected = {}
    for weight, query in ((1, RIVERS), (2, BIRDS)):
        body = {"query": {"bool": {"must": query, "filter": OLD}}, "size": 30}
        for rank, id_ in enumerate(engine.search(library, body).ids, start=1):
            expected[id_] = expected.get(id_, 0) + weight / (5 + rank)
    best = dict(sorted(expected.items(), key=lambda each: -round(each[1], 9))[:30])
    assert (ours.ids, scores(ours)) == (list(best), pytest.approx(best))
    assert ours.outcome == "applied; window=30; retriever=rrf"

    either = {"bool": {"should": [RIVERS, BIRDS], "filter": OLD, "minimum_should_match": 1}}
    theirs = engine.search(library, {"query": either} | AGGS).json
    assert ours.json["hits"]["total"] == theirs["hits"]["total"]
    assert ours.json["aggregations"] == theirs["aggregations"]
    assert ours.json["hits"]["max_score"] == ours.hits[0]["_score"]
    # The window is all that there is to page through.
    assert walk([proxy], library, {"retriever": tree}, 7) == ours.hits


@pytest.mark.parametrize("normalizer", ["none", "minmax", "l2_norm"])
def test_linear(engine, proxy, library, normalizer):
    members = [
        {"retriever": standard(RIVERS), "weight": 1.5},
        {"retriever": standard(BIRDS), "normalizer": "none"},
    ]
    tree = {"retrievers": members, "normalizer": normalizer, "rank_window_size": 20}
    rivers, birds = (
        scores(engine.search(library, {"query": q, "size": 20})) for q in (RIVERS, BIRDS)
    )
    low, high, length = min(rivers.values()), max(rivers.values()), math.hypot(*rivers.values())
    scale = {
        "none": float,
        "minmax": lambda s: (s - low) / (high - low),
        "l2_norm": lambda s: s / length,
    }
    expected = {i: 1.5 * scale[normalizer](rivers[i]) if i in rivers else 0 for i in rivers | birds}
    expected = {id_: score + birds.get(id_, 0) for id_, score in expected.items()}
    ours = proxy.search(library, {"retriever": {"linear": tree}})
    assert scores(ours) == pytest.approx({id_: expected[id_] for id_ in ours.ids})
    assert list(scores(ours).values()) == pytest.approx(sorted(expected.values())[::-1][:10])

    least = ours.hits[3]["_score"]
    cut = proxy.search(library, {"retriever": {"linear": tree | {"min_score": least}}, "size": 20})
    assert cut.hits[:4] == ours.hits[:4]
    assert min(scores(cut).values()) == least
    assert cut.json["hits"]["total"]["value"] == len(cut.hits)


def test_the_short_form_searches_several_fields(engine, proxy, library):
    words = {"query": "hidden birds", "fields": ["title^2", "body"]}
    theirs = engine.search(library, {"query": {"multi_match": words | {"type": "most_fields"}}})
    ours = proxy.search(library, {"retriever": {"linear": words | {"normalizer": "none"}}})
    assert ours.hits == theirs.hits


def test_the_reranker_gives_a_models_logit_by_elasticsearchs_formula(proxy, pets, model_cache):
    name = Settings().cross_encoder
    texts = [PETS[0]["text"], PETS[1]["text"], "Walking a dog\nin the rain"]
    logits = LocalCrossEncoder(name, model_cache).score([(HUNGER, text) for text in texts])
    ours = proxy.search(pets, {"retriever": reranker(inference_id=name)})
    assert (
        ours.outcome
        == "applied; pipeline=cross_encoder; window=10; retriever=text_similarity_reranker"
    )
    expected = {str(at): max(s, 0) + min(math.exp(s), 1) for at, s in enumerate(logits)}
    assert scores(ours) == pytest.approx(expected | {"3": 0}, rel=1e-4, abs=1e-8)
    assert (ours.ids[0], ours.ids[-1]) == ("0", "3")

    # `min_score` is compared with the logit, and not with what the formula makes of it.
    cut = reranker(inference_id="cross_encoder", min_score=logits[0])
    assert proxy.search(pets, {"retriever": cut}).hits == ours.hits[:1]
    alone = reranker(inference_id="cross_encoder", rank_window_size=1)
    assert proxy.search(pets, {"retriever": alone, "size": 1}).hits == ours.hits[:1]


@pytest.mark.parametrize("named", [{}, {"inference_id": "best"}, {"inference_id": "model"}])
@pytest.mark.parametrize("source", [True, False, ["v"]])
def test_the_reranker_reads_the_field_that_it_is_given(engine, proxy, pets, named, source):
    theirs = engine.search(pets, {"query": DOGS["standard"]["query"], "_source": source})
    for field, best in (("text", "0"), ("title", "1")):
        ours = proxy.search(pets, {"retriever": reranker(field=field, **named), "_source": source})
        assert ours.ids[0] == best
        assert all(1 <= score <= 2 for score in scores(ours).values())
        assert (
            sorted((hit | {"_score": 1.0} for hit in ours.hits), key=lambda h: h["_id"])
            == theirs.hits
        )


def test_a_threshold_on_a_pipeline_tells_related_from_unrelated(proxy, pets):
    related, unrelated = (
        proxy.search(pets, {"retriever": reranker(text=text, min_score=0.3)}).ids
        for text in ("food that dogs eat", "quantum chromodynamics")
    )
    assert (related[0], unrelated) == ("0", [])


def test_diversify_removes_hits_and_keeps_the_order(proxy, pets):
    def kept(**options):
        return proxy.search(pets, {"retriever": diversify(size=2, **options)}).ids

    assert kept() == ["0", "2"]
    assert kept(query_vector=[1, 0.1, 0], **{"lambda": 1}) == ["0", "1"]
    assert kept(query_vector=[1, 0.1, 0], **{"lambda": 0.3}) == ["1", "2"]
    assert proxy.search(pets, {"retriever": diversify(query_vector=[1, 0])}).status == 400


def test_diversify_embeds_a_field_of_text(proxy, new_index):
    texts = ["dog food for sale", "dog food for sale now", "dog training classes"]
    index = new_index({"title": text} for text in texts)
    assert proxy.search(index, {"retriever": diversify(field="title", size=2)}).ids == ["0", "2"]


def test_knn_beside_a_query(engine, proxy, pets):
    if not engine.is_elasticsearch:
        pytest.skip("this OpenSearch has no k-NN plugin")
    near = {"knn": {"field": "v", "query_vector": [0, 1, 0], "k": 1, "num_candidates": 5}}
    ours = proxy.search(pets, {"retriever": rrf(standard({"match": {"title": "tax"}}), near)})
    assert scores(ours) == pytest.approx({"0": 1 / 61, "2": 1 / 61})
    assert ours.json["hits"]["total"]["value"] == 2


def test_a_deep_tree_keeps_highlights_explanations_and_filters(proxy, library):
    fused = rrf(standard(RIVERS), standard(BIRDS), rank_window_size=40)
    ranked = reranker(fused, "body", "animals that fly", rank_window_size=20, filter=OLD)
    tree = diversify(ranked, field="body", rank_window_size=15, size=8)
    shown = {"highlight": {"fields": {"body": {}, "title": {}}}, "explain": True}
    ours = proxy.search(library, {"retriever": tree} | shown)
    assert (ours.outcome.split(";")[0], len(ours.hits)) == ("applied", 8)
    assert all(hit["_source"]["year"] < 1950 and "fields" not in hit for hit in ours.hits)
    assert all(hit["_explanation"]["value"] == hit["_score"] for hit in ours.hits)
    assert any(hit["highlight"].keys() == {"body", "title"} for hit in ours.hits)
    assert "birds" in ours.hits[0]["_source"]["body"]
    filtered = proxy.search(library, {"retriever": tree}, "?filter_path=hits.hits._id&size=2")
    assert filtered.json == {"hits": {"hits": [{"_id": id_} for id_ in ours.ids[:2]]}}


def test_groups_stay_collapsed_across_children(proxy, library):
    tree = rrf(standard(RIVERS), standard(BIRDS), rank_window_size=100)
    hits = proxy.search(
        library, {"retriever": tree, "collapse": {"field": "year"}, "size": 100}
    ).hits
    assert len(hits) == len({hit["_source"]["year"] for hit in hits}) > 50


def test_a_degraded_tree_is_continued_and_warm_can_prevent_it(engine, new_cache, library):
    child = standard(unseen_search()["query"])
    body = {"retriever": reranker(child, "body", "flying animals", rank_window_size=100)}
    with serving(engine.url, new_cache()) as proxy:
        first = proxy.search(library, body, headers={"X-Rerank-Deadline-Ms": "0"})
        assert first.outcome.startswith("degraded")
        warmed = run(proxy.cache, "warm", library, "--field", "body", "--upstream", engine.url)
        assert "Fields: body." in warmed.stdout
        assert len({hit["_id"] for hit in first.hits + walk([proxy], library, body, 10, 10)}) == 100
        batches = proxy.metric("model_seconds_count", queue="documents", phase="running")
        body["retriever"]["text_similarity_reranker"]["rank_window_size"] = 240
        assert proxy.search(library, body).outcome.startswith("applied")
        assert proxy.metric("model_seconds_count", queue="documents", phase="running") == batches


@pytest.mark.parametrize(
    ("tree", "pipeline", "reason"),
    [
        (reranker(inference_id=".rerank-v1-elasticsearch"), "default", "engines_own"),
        (rrf(DOGS, {"rule": {}}), "default", "retriever"),
        (rrf(DOGS, DOGS, an_option_of_the_future=1), "default", "retriever"),
        (diversify(query_vector_builder={}), "default", "retriever"),
        (rrf(DOGS, DOGS), "off", "pipeline_off"),
    ],
)
def test_what_cannot_run_here_goes_to_the_engine_untouched(
    engine, proxy, pets, tree, pipeline, reason
):
    ours = proxy.pipeline(pipeline).search(pets, {"retriever": tree})
    assert ours.outcome == f"skipped; reason={reason}"
    assert ours.untimed == engine.search(pets, {"retriever": tree}).untimed


INVALID, UNPARSABLE = "action_request_validation_exception", "x_content_parse_exception"


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        (
            {"retriever": reranker(), "size": 11},
            INVALID,
            "[rank_window_size: 10] be greater than or equal to [size: 11]",
        ),
        (
            {"retriever": reranker(rrf(DOGS, DOGS), rank_window_size=11)},
            INVALID,
            "sub retriever's rrf",
        ),
        ({"retriever": rrf(DOGS, standard(RIVERS, search_after=[1]))}, INVALID, "search_after"),
        ({"retriever": rrf(DOGS, DOGS), "sort": ["_score"]}, INVALID, "[retriever] and [sort]"),
        ({"retriever": diversify(size=11)}, INVALID, "size"),
        ({"retriever": rrf()}, INVALID, "retrievers"),
        ({"retriever": rrf(DOGS, DOGS, rank_constant=0)}, UNPARSABLE, "rank_constant"),
        ({"retriever": diversify(**{"lambda": 1.5})}, UNPARSABLE, "lambda"),
        (
            {"retriever": {"text_similarity_reranker": {"retriever": DOGS, "field": "a"}}},
            UNPARSABLE,
            "inference_text",
        ),
        (
            {"retriever": {"linear": {"retrievers": [{"retriever": DOGS, "weight": -1}]}}},
            UNPARSABLE,
            "weight",
        ),
        ({"retriever": []}, "parsing_exception", "retriever"),
    ],
)
def test_an_invalid_tree_gets_elasticsearchs_kind_of_error(proxy, pets, body, kind, cause):
    response = proxy.search(pets, body)
    assert (response.status, response.json["error"]["type"]) == (400, kind)
    assert cause in response.json["error"]["reason"]


def test_errors_that_the_engine_can_confirm(engine, proxy, pets):
    wrong = {"match": {"a": {"b": 1}}}
    for index, query in ((pets, wrong), ("es-rerank-test-absent", RIVERS)):
        ours = proxy.search(index, {"retriever": rrf(DOGS, standard(query))})
        theirs = engine.search(index, {"query": query})
        assert (ours.status, ours.json["error"]["type"]) == (
            theirs.status,
            theirs.json["error"]["type"],
        )
    if engine.is_elasticsearch:
        both = {"retriever": DOGS, "query": RIVERS}
        assert proxy.search(pets, both).untimed == engine.search(pets, both).untimed


def test_every_form_in_one_msearch(proxy, pets, library):
    searches = [
        (pets, {"retriever": reranker()}),
        (library, {"query": RIVERS}),
        ("es-rerank-test-absent", {"retriever": rrf(DOGS, DOGS)}),
        (library, {"retriever": standard(RIVERS, sort="year")}),
        (library, {"retriever": rrf(standard(RIVERS), standard(BIRDS))} | AGGS),
        (library, {"query": RIVERS, "ext": {"mmr": {}}}),
    ]
    together = proxy.msearch(
        [line for index, body in searches for line in ({"index": index}, body)]
    )
    alone = [proxy.search(*search) for search in searches]
    assert together.outcome == ", ".join(each.outcome for each in alone)
    for response, expected in zip(together.untimed[1]["responses"], alone, strict=True):
        assert response == {"status": expected.status} | expected.untimed[1]


def test_a_tree_that_is_the_engines_affects_its_msearch_as_it_would_there(engine, proxy, library):
    tree = {"retriever": rrf(standard(RIVERS), standard(BIRDS)), "stored_fields": "_none_"}
    lines = [{"index": library}, tree, {"index": library}, {"query": RIVERS}]
    ours, theirs = proxy.msearch(lines), engine.msearch(lines)
    assert ours.status == theirs.status
    assert ours.status != 200 or ours.outcome.endswith("applied; pipeline=default; window=100")
