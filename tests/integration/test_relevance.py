"""With the real model: better where it can be, and no worse where it cannot."""

import uuid

import pytest

from tests.integration.library import QUERY
from tests.support.front import answer
from tests.support.processes import serving

HELP = [
    "How to fix a flat rate of tax on your return",
    "How to fix the rent for a flat",
    "Repairing a punctured bicycle tyre at the roadside with a patch",
    "A flat tyre sale: how to fix prices",
    "Choosing a saddle for long rides",
]
WORDS = "how to fix a flat bike tyre"


@pytest.fixture(scope="module")
def help_pages(new_index):
    return new_index(
        {"page": {"title": title}, "url": f"https://example.com/{n}"}
        for n, title in enumerate(HELP)
    )


MATCH = {"match": {"page.title": WORDS}}


@pytest.mark.parametrize(
    "query",
    [
        MATCH,
        {"bool": {"must": MATCH, "must_not": {"match": {"page.title": "zebra"}}}},
        {"function_score": {"query": {"dis_max": {"queries": [MATCH]}}, "weight": 2}},
        {"multi_match": {"query": WORDS, "fields": ["page.*^2"]}},
        {"query_string": {"query": f"page.title:({WORDS}) -zebra"}},
        {"simple_query_string": {"query": WORDS}},
    ],
)
def test_meaning_lifts_the_page_that_shares_few_words(engine, proxy, help_pages, query):
    body = {"query": query}
    assert proxy.search(help_pages, body).ids.index("2") < engine.search(
        help_pages, body
    ).ids.index("2")


def test_the_caller_can_supply_the_query_text(proxy, help_pages):
    body = {"query": {"match_all": {}}, "ext": {"es_rerank": {"query": "comfortable bike seat"}}}
    hits = proxy.search(help_pages, body).hits
    assert hits[0]["_id"] == "4"
    assert hits[0]["_score"] > hits[1]["_score"]


@pytest.mark.parametrize(
    "extra",
    [
        {"_source": False},
        {"_source": ["year"]},
        {"_source": False, "fields": ["title", "reviews.*"]},
        {"stored_fields": []},
        {"_source": {"excludes": ["place", "*.stars"]}, "stored_fields": ["*"]},
        {"_source": {"excludes": ["rev*"]}},
        {"_source": ["title", "body", "auth*", "reviews"]},
    ],
)
def test_the_ranking_does_not_depend_on_the_source_filter(proxy, library, extra):
    body = {"query": QUERY, "size": 100}
    ours, whole = proxy.search(library, body | extra), proxy.search(library, body)
    assert [(h["_id"], h["_score"]) for h in ours.hits] == [
        (h["_id"], h["_score"]) for h in whole.hits
    ]


@pytest.mark.parametrize("extra", [{}, {"_source": False, "fields": ["year", "reviews.stars"]}])
def test_a_caller_who_may_only_search_gets_text_guessed_from_the_hits(
    engine, fronted, help_pages, library, extra
):
    front, proxy = fronted
    front.fault = lambda request, handler: "_search" not in request.path and answer(handler, 403)
    limited = proxy.using({"X-User": uuid.uuid4().hex})
    ours = limited.search(help_pages, {"query": MATCH} | extra)
    assert ours.ids.index("2") < engine.search(help_pages, {"query": MATCH}).ids.index("2")
    body = {"query": QUERY} | extra
    assert (
        limited.pipeline("same").search(library, body).untimed
        == engine.search(library, body).untimed
    )
    assert all("X-User" in request.headers for request in front.requests)


def test_index_settings_name_fields_and_a_pipeline(engine, new_index, new_cache, library):
    documents = [{"code": "item", "note": title} for title in HELP]
    index = new_index(documents, {"note": {"type": "keyword"}})
    config = f"""
        deadline_ms = 60000
        indices."{index[:-1]}*".fields = ["note^2"]
        indices."{library}".pipeline = "off"
    """
    body = {"query": {"match": {"code": "item"}}, "ext": {"es_rerank": {"query": "bike seat"}}}
    with serving(engine.url, new_cache(), config) as proxy:
        assert proxy.search(index, body).ids[0] == "4"
        assert proxy.search(library, {"query": QUERY}).outcome == "skipped; reason=pipeline_off"


def test_an_edited_document_is_ranked_on_its_new_text(engine, proxy, new_index):
    index = new_index([{"text": "guide to baking bread"}, {"text": "guide to sailing boats"}])
    body = {"query": {"match": {"text": "guide for yacht owners"}}}
    assert proxy.search(index, body).ids == ["1", "0"]
    engine.send("PUT", f"/{index}/_doc/0", {"text": "guide to sailing boats"})
    engine.send("PUT", f"/{index}/_doc/1?refresh=true", {"text": "guide to baking bread"})
    assert proxy.search(index, body).ids == ["0", "1"]


PRODUCTS = [
    "XK-4410 cable",
    "XK-4411 wall charger, a fast charger for your phone",
    "XK-4401 laptop charger",
    "Lamp shade",
    "Laptop sleeve",
]


@pytest.fixture(scope="module")
def products(new_index):
    return new_index({"name": name} for name in PRODUCTS)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({"match": {"name": "XK-4410"}}, "identifier"),
        ({"match_phrase_prefix": {"name": "la"}}, "prefix_query"),
        ({"multi_match": {"query": "laptop ch", "type": "bool_prefix"}}, "prefix_query"),
        ({"query_string": {"query": "lap*"}}, "prefix_query"),
        (
            {
                "bool": {
                    "should": [{"match": {"name": "lapt"}}, {"match_bool_prefix": {"name": "lapt"}}]
                }
            },
            "prefix_query",
        ),
        ({"match": {"name": {"query": "labtop", "fuzziness": "AUTO"}}}, "misspelt_query"),
        (
            {"bool": {"should": [{"match": {"name": "laptop"}}, {"ids": {"values": ["3"]}}]}},
            "pinned_ids",
        ),
    ],
)
@pytest.mark.parametrize("pipeline", ["default", "best", "auto", "diverse", "lexical"])
def test_searches_that_the_model_cannot_help_are_left_alone(
    engine, proxy, products, query, reason, pipeline
):
    ours = proxy.pipeline(pipeline).search(products, {"query": query})
    assert ours.outcome == f"skipped; reason={reason}"
    assert ours.untimed == engine.search(products, {"query": query}).untimed
    assert ours.hits


@pytest.mark.parametrize("pipeline", ["default", "best", "auto", "diverse", "lexical"])
def test_an_exact_code_stays_above_better_sounding_hits(engine, proxy, products, pipeline):
    proxy = proxy.pipeline(pipeline)
    body = {"query": {"match": {"name": "XK-4410 power charger"}}}
    assert engine.search(products, body).ids[0] == proxy.search(products, body).ids[0] == "0"


def test_a_search_for_an_author_is_left_alone(proxy, new_index):
    authors = ["John Smith", "Ann Smith", "John Lee", "Mary Smith", "John Smith"]
    index = new_index(
        {"title": title, "text": f"{title}, explained at length. " * 5, "author": author}
        for title, author in zip(HELP, authors, strict=True)
    )
    for words, outcome in [("John Smith", "skipped; reason=side_field"), (WORDS, "applied")]:
        ours = proxy.search(index, {"query": {"multi_match": {"query": words}}})
        assert ours.outcome.startswith(outcome)


def test_a_catch_all_field_does_not_change_the_text(proxy, new_index):
    properties = {
        "title": {"type": "text", "copy_to": "all"},
        "body": {"type": "text", "copy_to": "all"},
        "brand": {"type": "keyword", "copy_to": "all"},
        "all": {"type": "text"},
    }
    index = new_index(
        [{"title": t, "body": "A short guide", "brand": "Acme"} for t in HELP], properties
    )
    body = {"query": {"match": {"all": WORDS}}}
    whole, hidden = (proxy.search(index, body | {"_source": on}).hits for on in (True, False))
    assert [hit["_score"] for hit in whole] == [hit["_score"] for hit in hidden]


def test_a_boosted_hit_stays_on_top(proxy, products):
    promoted = {"constant_score": {"filter": {"term": {"name": "lamp"}}, "boost": 100}}
    body = {"query": {"bool": {"should": [{"match": {"name": "laptop charger"}}, promoted]}}}
    ours = proxy.search(products, body)
    assert (ours.outcome.split(";")[0], ours.ids[:2]) == ("applied", ["3", "2"])


def test_system_indices_are_left_alone_also_behind_an_alias(engine, proxy, new_index):
    index = new_index([{"text": "river"}, {"text": "river bank"}], prefix=".")
    assert engine.send("PUT", f"/{index}/_alias/{index[1:]}").status == 200
    for name in (index, index[1:]):
        ours = proxy.search(name, {"query": {"match": {"text": "river"}}})
        assert ours.outcome == "skipped; reason=system_index"


@pytest.mark.parametrize(
    ("options", "headers", "named"),
    [
        ({"pipeline": "absent"}, {}, "absent"),
        ({"model": "/some/folder"}, {}, "model"),
        ({"window": 10_001}, {}, "window"),
        ({"window": "10"}, {}, "window"),
        ({"deadline_ms": -1}, {}, "deadline_ms"),
        ({"query": " "}, {}, "query"),
        (None, {}, "ext.es_rerank"),
        ({}, {"X-Rerank-Pipeline": "absent"}, "absent"),
        ({}, {"X-Rerank-Deadline-Ms": "soon"}, "X-Rerank-Deadline-Ms"),
    ],
)
def test_a_bad_option_gets_a_400_in_the_engines_shape(proxy, library, options, headers, named):
    ours = proxy.search(library, {"query": QUERY, "ext": {"es_rerank": options}}, "", headers)
    assert ours.status == ours.json["status"] == 400
    assert named in ours.json["error"]["root_cause"][0]["reason"]


def test_options_are_stripped_from_searches_that_are_not_reranked(proxy, library):
    body = {"query": QUERY, "ext": {"es_rerank": {"window": 10}}}
    for extra, params in [({"sort": "year"}, ""), ({}, "?size=1&size=1"), ({}, "?format=yaml")]:
        ours = proxy.search(library, body | extra, params)
        assert not ours.outcome.startswith("applied")
        assert b"es_rerank" not in ours.data
