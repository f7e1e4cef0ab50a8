"""Search templates, and `_rank_eval`."""

import json
import math
import re
import uuid

import pytest

from tests.integration.library import QUERY

MATCH = {"query": {"match": {"body": "{{words}}"}}}
FUSION = {
    "retriever": {"rrf": {"retrievers": [{"standard": MATCH}, {"standard": {"query": QUERY}}]}}
}
OWN_OPTIONS = MATCH | {"ext": {"es_rerank": {"pipeline": "reverse"}}}
SORTED = MATCH | {"sort": ["year", "shelf"]}
PARAMS = {"params": {"words": "ancient birds"}}
METRICS = [
    {"precision": {"k": 7}},
    {"recall": {"k": 120}},
    {"mean_reciprocal_rank": {"k": 20, "relevant_rating_threshold": 2}},
    {"dcg": {"normalize": True}},
    {"expected_reciprocal_rank": {"maximum_relevance": 3}},
]


@pytest.fixture(autouse=True)
def _needs_modules(engine):
    if not {"lang-mustache", "rank-eval"} <= engine.modules:
        pytest.skip("this distribution has neither templates nor _rank_eval")


def rendered(source):
    return json.loads(json.dumps(source).replace("{{words}}", PARAMS["params"]["words"]))


@pytest.mark.parametrize("source", [MATCH, FUSION, OWN_OPTIONS, SORTED])
def test_inline_and_stored_alone_and_in_an_msearch(engine, proxy, library, source):
    expected, name = proxy.search(library, rendered(source)), f"es-rerank-test-{uuid.uuid4().hex}"
    engine.send("PUT", f"/_scripts/{name}", {"script": {"lang": "mustache", "source": source}})
    try:
        templates = [{"source": json.dumps(source, indent=1)} | PARAMS, {"id": name} | PARAMS]
        for template in templates:
            ours = proxy.send("POST", f"/{library}/_search/template", template)
            assert (ours.outcome, ours.untimed) == (expected.outcome, expected.untimed)
        both = proxy.msearch([{}, templates[0], {}, templates[1]], f"/{library}/_msearch/template")
        assert both.outcome == f"{expected.outcome}; searches=2"
        assert [each["hits"] for each in both.json["responses"]] == [expected.json["hits"]] * 2
    finally:
        engine.send("DELETE", f"/_scripts/{name}")


def test_a_template_that_fails_gets_the_engines_error(engine, proxy, library):
    lines, path = (
        [{}, {"id": "absent"}, {}, {"source": MATCH} | PARAMS],
        f"/{library}/_msearch/template",
    )
    assert proxy.msearch(lines, path).untimed == engine.msearch(lines, path).untimed


def evaluation(index, metric, *searches):
    ratings = [{"_index": index, "_id": str(n), "rating": n % 4} for n in range(0, 240, 3)]
    requests = [{"id": str(n), "ratings": ratings} | search for n, search in enumerate(searches)]
    templates = [{"id": "t", "template": {"source": MATCH}}]
    return {"requests": requests, "metric": metric, "templates": templates}


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: next(iter(metric)))
@pytest.mark.parametrize("pipeline", ["off", "same"])
def test_with_the_engines_order_the_figures_are_the_engines(
    engine, proxy, library, metric, pipeline
):
    searches = [
        {"request": {"query": QUERY}, "summary_fields": ["title"]},
        {"request": {"query": QUERY, "from": 3, "size": 1}},
        {"request": {"query": {"match": {"body": "nothing matches this"}}}},
        {"request": {"query": {"match": {"year": "not a number"}}}},
        {"request": rendered(SORTED)},
        {"template_id": "t"} | PARAMS,
    ]
    body, path = evaluation(library, metric, *searches), f"/{library}/_rank_eval"
    ours, theirs = (c.send("POST", path, body).json for c in (proxy.pipeline(pipeline), engine))
    assert ours["metric_score"] == pytest.approx(theirs["metric_score"])
    assert ours["failures"].keys() == theirs["failures"].keys() == {"3"}
    assert ours["details"].keys() == theirs["details"].keys()
    for name, details in theirs["details"].items():
        served = ours["details"][name]
        assert [h["hit"]["_id"] for h in served["hits"]] == [
            h["hit"]["_id"] for h in details["hits"]
        ]
        assert [h["hit"].get("_source") for h in served["hits"]] == [
            h["hit"].get("_source") for h in details["hits"]
        ]
        assert served | {"hits": 0} == details | {"hits": 0}


@pytest.mark.parametrize("search", [{"query": QUERY}, rendered(FUSION), rendered(OWN_OPTIONS)])
def test_it_measures_the_order_that_is_served(proxy, library, search):
    body = evaluation(library, {"dcg": {"k": 10}}, {"request": search})
    measured, served = (
        proxy.send("POST", f"/{library}/_rank_eval", body),
        proxy.search(library, search),
    )
    assert measured.outcome == served.outcome
    assert [hit["hit"]["_id"] for hit in measured.json["details"]["0"]["hits"]] == served.ids
    gains = [2 ** (int(id_) % 4) - 1 if int(id_) % 3 == 0 else 0 for id_ in served.ids]
    expected = sum(gain / math.log2(rank + 2) for rank, gain in enumerate(gains))
    assert measured.json["metric_score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "change",
    [
        {"metric": {"absent": {}}},
        {"metric": {"dcg": {"k": 0}}},
        {"requests": []},
        {"requests": [{"id": "a"}]},
    ],
)
def test_an_invalid_evaluation_gets_the_engines_error(engine, proxy, library, change):
    body = evaluation(library, {"dcg": {}}, {"request": {"query": QUERY}}) | change
    ours, theirs = (each.send("POST", f"/{library}/_rank_eval", body) for each in (proxy, engine))
    # A message says where in the body the fault is, which the proxy's searches have moved.
    assert re.sub(rb"\[\d+:\d+\]", b"", ours.data) == re.sub(rb"\[\d+:\d+\]", b"", theirs.data)


def test_a_tree_is_rated_down_to_its_window(proxy, library):
    body = evaluation(library, {"dcg": {"k": 20}}, {"request": rendered(FUSION)})
    measured = proxy.send("POST", f"/{library}/_rank_eval", body).json
    assert len(measured["details"]["0"]["hits"]) == 10
