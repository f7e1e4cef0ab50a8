import gzip

import pytest

from tests.integration.library import QUERY
from tests.support.http import NDJSON, ndjson

BIRDS = {"query": {"match": {"body": "famous birds"}}, "size": 3, "from": 2, "_source": False}


def test_each_search_is_treated_as_it_would_be_alone(proxy, library, new_index):
    small = new_index([{"body": "famous birds"}] * 8, settings={"max_result_window": 20})
    searches = [
        (library, {"query": QUERY}),
        (library, BIRDS),
        (library, {"query": QUERY, "sort": ["year"]}),
        (small, BIRDS | {"ext": {"es_rerank": {"deadline_ms": 9000}}}),
        (library, BIRDS | {"ext": {"es_rerank": {"pipeline": "off"}}}),
    ]
    answer = proxy.msearch(line for index, body in searches for line in ({"index": index}, body))
    assert answer.outcome.split(", ") == [
        "applied; pipeline=default; window=100; searches=2",
        "skipped; reason=sort",
        "degraded; reason=widening_failed",
        "skipped; reason=pipeline_off",
    ]
    alone = [proxy.search(index, body).untimed[1] | {"status": 200} for index, body in searches]
    assert answer.untimed[1]["responses"] == alone


@pytest.mark.parametrize(
    ("lines", "params"),
    [
        ([{}, {"query": QUERY}, b"", BIRDS], ""),
        ([b"", {}, {"query": QUERY}], ""),
        ([b"", {"query": QUERY}], ""),
        ([b"{}\r", b'{"query": {"match": {"body": "rivers"}}}\r'], ""),
        ([{}, BIRDS, {"index": "es-rerank-test-absent"}, BIRDS], ""),
        ([{}, BIRDS, {}, {"query": {"nonsense": {}}}], ""),
        ([{}, BIRDS, {}, b"{not json"], ""),
        ([{}, BIRDS, {}], ""),
        ([{}, BIRDS, b""], ""),
        ([{"preference": "abc"}, BIRDS], "?filter_path=responses.hits.hits._id,responses.status"),
        ([{}, BIRDS], "?rest_total_hits_as_int=true&typed_keys=true&pretty"),
        ([{}, BIRDS], "?size=3"),
    ],
)
def test_the_answer_is_the_engines_when_nothing_moves(engine, proxy, library, lines, params):
    path = f"/{library}/_msearch{params}"
    ours = proxy.pipeline("same").msearch(lines, path)
    assert ours.untimed == engine.msearch(lines, path).untimed
    assert ours.outcome


def test_a_missing_final_newline_is_not_repaired(proxy, library):
    assert (
        proxy.send("POST", f"/{library}/_msearch", ndjson([{}, BIRDS])[:-1], NDJSON).status == 400
    )


def test_gzip(proxy, library):
    body, headers = gzip.compress(ndjson([{}, BIRDS])), NDJSON | {"Content-Encoding": "gzip"}
    answer = proxy.send("POST", f"/{library}/_msearch", body, headers)
    assert answer.outcome.startswith("applied")
    assert answer.json["responses"][0]["hits"]["hits"] == proxy.search(library, BIRDS).hits


def test_too_many_searches_are_forwarded_without_their_options(proxy, library):
    lines = [{}, BIRDS | {"ext": {"es_rerank": {"window": 10}}}] * 201
    answer = proxy.msearch(lines, f"/{library}/_msearch")
    assert (answer.outcome, len(answer.json["responses"])) == ("skipped; reason=too_large", 201)


def test_a_bad_option_fails_the_whole_request(proxy, library):
    answer = proxy.msearch(
        [{}, BIRDS, {}, {"ext": {"es_rerank": {"window": 0}}}], f"/{library}/_msearch"
    )
    assert answer.status == 400
    assert "window" in answer.json["error"]["reason"]


def test_a_blank_last_line(proxy, library):
    answer = proxy.msearch([{}, BIRDS | {"ext": {"es_rerank": {}}}, b""], f"/{library}/_msearch")
    assert answer.outcome.startswith("applied")
