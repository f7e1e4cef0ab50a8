"""The answer is the engine's own, but for order, scores and `took`."""

import gzip
import json
import zlib
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.integration.library import QUERY, SIZE
from tests.support.http import JSON

NESTED = {"nested": {"path": "reviews", "query": {"match": {"reviews.text": "rivers"}}}}
TOP_HITS = {"terms": {"field": "tags"}, "aggs": {"best": {"top_hits": {"size": 1}}}}

RERANKED = {
    "plain": ({}, ""),
    "paged": ({"from": 20, "size": 7}, ""),
    "paged by strings": ({"from": "3", "size": "4"}, ""),
    "paged by URL over body": ({"from": 1, "size": 2}, "?from=5&size=3"),
    "across the edge": ({"from": 95, "size": 10}, ""),
    "beyond the window": ({"size": 150}, ""),
    "q": ({}, "?q=mountain+AND+body:(rivers+OR+birds)"),
    "score sort": ({"sort": [{"_score": {"order": "desc"}}]}, ""),
    "score sort by URL": ({"sort": []}, "?sort=_score"),
    "highlight": ({"highlight": {"fields": {"body": {}}}}, ""),
    "aggregations": ({"aggs": {"tags": TOP_HITS}}, "?typed_keys"),
    "top hits, no source": ({"_source": False, "aggs": {"tags": TOP_HITS}}, ""),
    "top hits, own fields": ({"_source": False, "fields": ["year"], "aggs": {"t": TOP_HITS}}, ""),
    "a nested field's name": ({"_source": False, "fields": ["reviews", "*ws"]}, ""),
    "source without vectors": ({"_source": {"excludes": ["place"]}, "stored_fields": ["*"]}, ""),
    "score sort in capitals": ({"sort": {"_score": {"order": "DESC"}}}, ""),
    "suggest": ({"suggest": {"s": {"text": "rivres", "term": {"field": "body"}}}}, ""),
    "collapse": ({"collapse": {"field": "shelf", "inner_hits": {"name": "all"}}}, ""),
    "collapse, no source": ({"collapse": {"field": "shelf"}, "_source": False}, ""),
    "inner hits": (
        {
            "query": {
                "bool": {"should": [QUERY, {"nested": NESTED["nested"] | {"inner_hits": {}}}]}
            },
            "_source": False,
        },
        "",
    ),
    "named queries": ({"query": {"match": {"body": {"query": "rivers", "_name": "r"}}}}, ""),
    "min_score": ({"min_score": 0.5}, ""),
    "post_filter": ({"post_filter": {"range": {"year": {"gte": 1950}}}}, ""),
    "terminate_after": ({"terminate_after": 20}, ""),
    "no total": ({"track_total_hits": False}, ""),
    "total as int": ({}, "?rest_total_hits_as_int=true"),
    "versions": ({"version": True, "seq_no_primary_term": True}, ""),
    "no matches": ({"query": {"match": {"body": "zebra crossing"}}}, ""),
    "page past the end": ({"query": {"match": {"title": "rivers"}}, "from": 90}, ""),
    "no source": ({"_source": False}, ""),
    "source as a string": ({"_source": "year"}, ""),
    "source includes": ({"_source": {"includes": ["title", "author.born"]}}, ""),
    "source excludes": ({"_source": {"excludes": ["body"]}}, ""),
    "source by URL": ({"_source": ["title"]}, "?_source_includes=year"),
    "own fields": ({"_source": False, "fields": ["title", "year", "place"]}, ""),
    "own wildcard fields": ({"_source": False, "fields": ["t*", "*.born"]}, ""),
    "own formats": ({"_source": False, "fields": [{"field": "added", "format": "yyyy"}]}, ""),
    "own nested fields": ({"_source": False, "fields": ["reviews.stars"]}, ""),
    "all fields": ({"_source": False, "fields": ["*"]}, ""),
    "doc values": ({"_source": False, "docvalue_fields": ["tags", "added"]}, ""),
    "stored fields": ({"stored_fields": ["year"]}, ""),
    "no stored fields": ({"stored_fields": []}, ""),
    "empty ext": ({"ext": {}}, ""),
    "filter_path": ({}, "?filter_path=hits.hits._id,hits.total"),
    "filter_path hiding hits": ({"aggs": {"tags": TOP_HITS}}, "?filter_path=aggregations.**.key"),
    "pretty": ({}, "?pretty"),
}

SKIPPED = {
    "size_zero": ({"size": 0}, ""),
    "past_window": ({"from": 100}, ""),
    "sort": ({"sort": ["year", "_score"], "track_scores": True}, ""),
    "sort ": ({"sort": [{"_score": "asc"}]}, ""),
    "tiebreak_sort": ({"sort": ["_score"]}, "?sort=year:desc"),
    "search_after": ({"sort": ["year"], "search_after": [1950]}, ""),
    "rescore": ({"rescore": {"query": {"rescore_query": {"match": {"title": "birds"}}}}}, ""),
    "no_query_text": ({"query": {"bool": {"filter": QUERY}}}, ""),
    "no_query_text ": ({"query": {"match": {"tags": "rivers"}}}, ""),
    "no_stored_fields": ({"stored_fields": "_none_"}, ""),
    "ambiguous_parameters": ({}, "?size=3&size=4"),
    "ambiguous_parameters ": ({}, "?size=3;from=2"),
    "unusual_paging": ({"size": 3.9}, ""),
    "unusual_paging ": ({"size": True}, ""),
    "unusual_paging  ": ({"size": -5}, "?size=3"),
    "unusual_paging   ": ({}, "?size=3.0"),
    "unknown_option": ({"colour": "red"}, ""),
    "unknown_option ": ({}, "?colour=red"),
    "other_extension": ({"ext": {"other": {}}}, ""),
    "custom_scoring": (
        {
            "query": {
                "function_score": {"query": QUERY, "random_score": {"seed": 1, "field": "year"}}
            }
        },
        "",
    ),
}


@pytest.mark.parametrize("case", RERANKED)
def test_a_pipeline_that_moves_nothing_gives_the_engines_answer(engine, proxy, library, case):
    body, params = {"query": QUERY} | RERANKED[case][0], RERANKED[case][1]
    answer = proxy.pipeline("same").search(library, body, params)
    assert answer.outcome == "applied; pipeline=same; window=100"
    assert answer.untimed == engine.search(library, body, params).untimed


@pytest.mark.parametrize("case", [case for case in RERANKED if "filter_path" not in case])
def test_the_default_pipeline_changes_only_order_and_scores(engine, proxy, library, case):
    body, params = {"query": QUERY} | RERANKED[case][0], RERANKED[case][1]
    answer = proxy.search(library, body, params)
    assert answer.outcome == "applied; pipeline=default; window=100"

    ours, theirs = answer.untimed[1], engine.search(library, body, params).untimed[1]
    assert len(ours["hits"].pop("hits")) == len(theirs["hits"].pop("hits"))
    assert ours == theirs
    whole = "" if "size=" in params else params
    everything = engine.search(library, body | {"from": 0, "size": SIZE}, whole).hits
    unscored = {hit["_id"]: hit | {"_score": 0} for hit in everything}
    assert all(hit | {"_score": 0} == unscored[hit["_id"]] for hit in answer.hits)
    assert all(a["_score"] >= b["_score"] >= 0 for a, b in pairwise(answer.hits))


@pytest.mark.parametrize("reason", SKIPPED)
def test_other_searches_get_the_engines_answer_and_a_reason(engine, proxy, library, reason):
    body, params = {"query": QUERY} | SKIPPED[reason][0], SKIPPED[reason][1]
    answer = proxy.pipeline("reverse").search(library, body, params)
    assert answer.outcome == f"skipped; reason={reason.strip()}"
    assert answer.untimed == engine.search(library, body, params).untimed
    assert "engine;dur=" in answer.headers["Server-Timing"]


@pytest.mark.parametrize(
    "body",
    [
        b'{"query": {"match": {"body": "rivers"}} /* comment */}',
        b'\xef\xbb\xbf{"query": {"match": {"body": "rivers"}}}',
        '{"query": {"match": {"body": "rivers"}}}'.encode("utf-16"),
        b'{"query": {"match": {"body": "rivers \\ud800"}}}',
        b'{"query": {"match": {"body": "rivers"}}, "size": 1, "size": 2}',
        b'{"query": {"match": {"body": "rivers"}},}',
        b'{"query": {"match": {"body": "rivers"}}} {}',
        b'{"query": {"match": {"body": "rivers"}}, "min_score": NaN}',
        b"[]",
    ],
)
def test_unusual_json_is_for_the_engine_to_judge(engine, proxy, library, body):
    answer = proxy.pipeline("reverse").search(library, body, headers=JSON)
    assert answer.outcome == "skipped; reason=unreadable_body"
    assert answer.untimed == engine.search(library, body, headers=JSON).untimed


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/x-www-form-urlencoded"}])
def test_a_bad_content_type_is_not_repaired(engine, proxy, library, headers):
    body = json.dumps({"query": QUERY}).encode()
    answer = proxy.search(library, body, headers=headers)
    assert answer.status == engine.search(library, body, headers=headers).status == 406


@pytest.mark.parametrize(
    ("params", "headers"), [("?format=yaml", {}), ("", {"Accept": "application/yaml"})]
)
def test_other_formats_pass_through(proxy, library, params, headers):
    answer = proxy.search(library, {"query": QUERY}, params, headers)
    assert (answer.outcome, answer.data[:3]) == ("skipped; reason=not_json", b"---")


def test_engine_errors_come_back_as_written(engine, proxy, library):
    for index, query in [
        ("es-rerank-test-absent", QUERY),
        (library, {"match": {"body": "a", "b": 1}}),
    ]:
        answer, expected = (c.search(index, {"query": query, "size": 3}) for c in (proxy, engine))
        assert (answer.status, answer.data) == (expected.status, expected.data)
        assert answer.status >= 400


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_requests_and_responses(proxy, library, encoding, compress):
    headers = JSON | {"Content-Encoding": encoding, "Accept-Encoding": "gzip"}
    answer = proxy.search(library, compress(json.dumps({"query": QUERY}).encode()), "", headers)
    assert answer.outcome.startswith("applied")
    assert answer.headers["Content-Encoding"] == "gzip"
    plain = proxy.search(library, {"query": QUERY})
    assert json.loads(gzip.decompress(answer.data))["hits"] == plain.json["hits"]


def test_pretty_is_indented(proxy, library):
    assert b'\n  "hits": {\n    "total"' in proxy.search(library, {"query": QUERY}, "?pretty").data


SEGMENTS = (
    "hits hits hits * ** _source _id t* *o* total value author reviews tags aggregations took"
)
FILTERS = st.builds(
    lambda sign, start, path: sign + start + ".".join(path),
    st.sampled_from(["", "", "-"]),
    st.sampled_from(["", "hits.hits.", "hits.hits._source.", "**."]),
    st.lists(st.sampled_from(SEGMENTS.split()), min_size=1, max_size=2),
)


@settings(max_examples=150)
@given(filters=st.lists(FILTERS, min_size=1, max_size=3))
def test_filter_path_agrees_with_the_engine(engine, proxy, library, filters):
    body = {"query": QUERY, "size": 6, "aggs": {"tags": {"terms": {"field": "tags", "size": 2}}}}
    params = "?filter_path=" + ",".join(filters)
    answer = proxy.pipeline("same").search(library, body, params)
    assert answer.untimed == engine.search(library, body, params).untimed


def test_source_bytes_are_untouched(proxy, new_index):
    source = b'{"text": "river  walk",  "n": {"a": 1.10, "b": 1e400, "c": %d}}' % 3**70
    index = new_index([source, {"text": "river"}], {"n": {"type": "object", "enabled": False}})
    answer = proxy.search(index, {"query": {"match": {"text": "river walk"}}})
    assert answer.outcome.startswith("applied")
    assert source in answer.data


@pytest.mark.parametrize("path", ["/{}/_search/", "/{0}%2C{0}/_search", "/{}*,-other*/_search"])
def test_every_way_to_name_an_index(proxy, library, path):
    expected = proxy.search(library, {"query": QUERY}).ids
    for target in (path.format(library), f"/_search?index={library}"):
        answer = proxy.send("GET", target, {"query": QUERY})
        assert (answer.outcome.split(";")[0], answer.ids) == ("applied", expected)


def test_date_math_in_an_index_name(proxy, library):
    path = f"/{library},%3Ces-rerank-absent-%7Bnow%2Fd%7D%3E/_search?ignore_unavailable=true"
    assert proxy.send("POST", path, {"query": QUERY}).outcome.startswith("applied")


def test_a_search_without_a_body_with_a_versioned_accept(engine, proxy, library):
    version = engine.major if engine.is_elasticsearch else 9
    accept = {"Accept": f"application/vnd.elasticsearch+json; compatible-with={version}"}
    answer = proxy.get(f"/{library}/_search?q=rivers", accept | {"X-Opaque-Id": "trace"})
    assert answer.outcome.startswith("applied")
    assert answer.headers["X-Elastic-Product"] == "Elasticsearch"
    assert answer.headers["X-Opaque-Id"] == "trace"


def test_a_scroll_is_left_alone(engine, proxy, library):
    first = proxy.search(library, {"query": QUERY, "size": 5}, "?scroll=1m")
    scroll = {"scroll_id": first.json["_scroll_id"]}
    second = proxy.send("POST", "/_search/scroll", scroll)
    engine.send("DELETE", "/_search/scroll", scroll)
    assert first.outcome == second.outcome == "skipped; reason=scroll"
    assert first.ids + second.ids == engine.search(library, {"query": QUERY}).ids


def test_explain_shows_each_stages_part(engine, proxy, library):
    body = {"query": QUERY, "explain": True, "size": 105}
    theirs = {hit["_id"]: hit["_explanation"] for hit in engine.search(library, body).hits}
    hits = proxy.search(library, body).hits
    for hit in hits[:10]:
        explanation = hit["_explanation"]
        *stages, base = explanation["details"]
        names = [stage["description"].partition("(")[0] for stage in stages]
        assert names == ["engine", "cosine", "maxsim", "feedback", "smooth"]
        assert explanation["value"] == hit["_score"]
        assert sum(p["value"] for p in explanation["details"]) == pytest.approx(hit["_score"], 1e-5)
        assert base["details"] == [theirs[hit["_id"]]]
    assert all(hit["_explanation"] == theirs[hit["_id"]] for hit in hits[100:])


def test_a_template_is_reranked_like_the_search_it_renders(engine, proxy, library):
    if "lang-mustache" not in engine.modules:
        pytest.skip("this distribution cannot render templates")
    source = {"query": {"match": {"body": "{{words}}"}}, "size": 4, "explain": True}
    template, path = {"source": source, "params": {"words": "mountain rivers"}}, "_search/template"
    for body in (template, template | {"explain": True}):
        same = proxy.pipeline("same").send("POST", f"/{library}/{path}?size=9", body)
        theirs = engine.send("POST", f"/{library}/{path}?size=9", body)
        assert same.outcome.startswith("applied")
        assert [sorted(hit) for hit in same.hits] == [sorted(hit) for hit in theirs.hits]
    plain = proxy.search(library, {"query": {"match": {"body": "mountain rivers"}}, "size": 4})
    assert proxy.send("POST", f"/{library}/{path}", template).hits == plain.hits
    broken = {"id": "es-rerank-test-absent"}
    answers = [client.send("POST", f"/{library}/{path}", broken) for client in (proxy, engine)]
    assert answers[0].untimed == answers[1].untimed
