"""Pages add up."""

from itertools import pairwise

import pytest

from tests.integration.library import QUERY, SIZE
from tests.support import http
from tests.support.front import answer
from tests.support.http import NDJSON, ndjson
from tests.support.processes import eventually, serving


def walk(client, index, size, start=0, body=None):
    return http.walk([client], index, body or {"query": QUERY}, size, start)


def assert_all_once(hits, count=SIZE):
    assert len(hits) == len({hit["_id"] for hit in hits}) == count


@pytest.mark.parametrize("pipeline", ["reverse", "default", "diverse", "lexical", "auto"])
@pytest.mark.parametrize("size", [7, 25, 130])
def test_every_hit_comes_once_with_falling_scores(engine, proxy, library, pipeline, size):
    hits, theirs = walk(proxy.pipeline(pipeline), library, size), walk(engine, library, SIZE)
    assert_all_once(hits)
    assert all(a["_score"] >= b["_score"] >= 0 for a, b in pairwise(hits))
    assert hits[100:] == theirs[100:]
    assert [hit["_id"] for hit in hits[:100]] != [hit["_id"] for hit in theirs[:100]]
    assert hits == walk(proxy.pipeline(pipeline), library, SIZE)


def test_the_window_can_be_set_by_the_request(engine, proxy, library):
    body = {"query": QUERY, "size": 30}
    theirs = engine.search(library, body).ids
    ours = proxy.search(library, body | {"ext": {"es_rerank": {"window": 20}}})
    assert ours.outcome == "applied; pipeline=default; window=20"
    assert ours.ids[20:] == theirs[20:]
    assert ours.ids[:20] != theirs[:20]
    assert set(ours.ids[:20]) == set(theirs[:20])


def test_a_degraded_first_page_is_continued_after_the_store_has_warmed(
    engine, proxy, library, new_cache
):
    with serving(engine.url, new_cache()) as cold:
        # Only the engine's best five get vectors.
        patient = cold.using({"X-Rerank-Deadline-Ms": "60000"})
        patient.search(library, {"query": QUERY, "ext": {"es_rerank": {"window": 5}}})
        hurried = cold.using({"X-Rerank-Deadline-Ms": "0"})
        first = hurried.search(library, {"query": QUERY, "aggs": {"y": {"max": {"field": "year"}}}})
        assert first.outcome.startswith("degraded")

        stranger = patient.using({"X-Tenant": "other"})
        full = stranger.search(library, {"query": QUERY})
        assert full.outcome.startswith("applied")
        assert full.ids != first.ids
        assert_all_once(first.hits + walk(patient, library, 10, start=10))
        assert patient.search(library, {"query": QUERY, "from": 10}).outcome == first.outcome

        # A new first page gets the full ranking, the same as in any other process.
        assert patient.search(library, {"query": QUERY}).hits == full.hits
        assert full.hits == proxy.search(library, {"query": QUERY}).hits


def test_pages_that_overlap_in_time_share_the_first_pages_order(engine, library, new_cache):
    pages = [{"query": QUERY, "from": start, "size": 20} for start in range(0, 100, 20)]
    with serving(engine.url, new_cache(), "deadline_ms = 60000\n") as proxy:
        stale = proxy.search(library, pages[0], headers={"X-Rerank-Deadline-Ms": "0"})
        assert stale.outcome.startswith("degraded")
        answer = proxy.msearch([line for page in pages for line in ({"index": library}, page)])
        assert answer.outcome == "applied; pipeline=default; window=100; searches=5"
        assert_all_once(
            [hit for page in answer.json["responses"] for hit in page["hits"]["hits"]], 100
        )


def test_cold_documents_are_finished_in_the_background(engine, library, new_cache):
    with serving(engine.url, new_cache(), "deadline_ms = 0\n") as cold:
        outcomes = []

        def is_applied():
            outcomes.append(cold.search(library, {"query": QUERY}).outcome)
            return outcomes[-1].startswith("applied")

        eventually(is_applied)
        assert outcomes[0].startswith("degraded")


def test_pages_after_a_replayed_first_page_keep_the_engines_order(engine, fronted, library):
    front, proxy = fronted
    front.fault = lambda request, handler: b'"size":100' in request.body and answer(handler, 429)
    first = proxy.search(library, {"query": QUERY})
    assert first.outcome == "degraded; reason=widening_failed"
    front.fault = None
    assert first.hits + walk(proxy, library, 10, start=10) == walk(engine, library, SIZE)


def test_a_first_page_that_the_engine_rejects_leaves_the_order_alone(proxy, library):
    reverse = proxy.pipeline("reverse")
    first = reverse.search(library, {"query": QUERY}).hits
    assert reverse.search(library, {"query": QUERY, "aggs": {"a": {"absent": {}}}}).status == 400
    assert_all_once(first + walk(reverse, library, 50, start=10))


def test_a_write_between_pages_does_not_reshuffle_them(engine, proxy, new_index):
    index = new_index({"text": "river " + "stone " * n} for n in range(30))
    body, reverse = {"query": {"match": {"text": "river"}}}, proxy.pipeline("reverse")
    first = reverse.search(index, body).hits
    engine.send("PUT", f"/{index}/_doc/new?refresh=true", {"text": "river " + "stone " * 40})
    assert_all_once(first + walk(reverse, index, 10, start=10, body=body), 31)


def test_hits_with_one_id_are_told_apart(engine, proxy, new_index):
    indices = [new_index(settings={"number_of_shards": 4}) for _ in range(2)]
    lines = [
        line
        for index in indices
        for n in range(8)
        for line in (
            {"index": {"_index": index, "_id": "x", "routing": str(n)}},
            {"text": "river " * (n + 1)},
        )
    ]
    engine.send("POST", "/_bulk?refresh=true", ndjson(lines), NDJSON)
    body = {"query": {"match": {"text": "river"}}}
    ours, theirs = (
        walk(c, ",".join(indices), 3, body=body) for c in (proxy.pipeline("reverse"), engine)
    )
    assert len(theirs) > 2
    assert sorted((h["_index"], h["_routing"]) for h in ours) == sorted(
        (h["_index"], h["_routing"]) for h in theirs
    )


def test_settings_opt_in_to_searches_that_are_otherwise_left_alone(
    engine, proxy, library, new_cache
):
    opening = "_pit" if engine.is_elasticsearch else "_search/point_in_time"
    opened = engine.send("POST", f"/{library}/{opening}?keep_alive=1m").json
    rescore = {"query": {"rescore_query": {"match": {"title": "birds"}}}}
    cases = {
        "tiebreak_sort": (f"/{library}/_search", {"sort": ["_score", "year"]}),
        "rescore": (f"/{library}/_search", {"rescore": rescore}),
        "pit": ("/_search", {"pit": {"id": opened.get("id") or opened["pit_id"]}}),
    }
    with serving(engine.url, new_cache(), f"also_rerank = {list(cases)}\n") as opted:
        for name, (path, extra) in cases.items():
            body = {"query": QUERY} | extra
            assert proxy.send("POST", path, body).outcome == f"skipped; reason={name}"
            same = opted.pipeline("same").send("POST", path, body)
            assert same.outcome.startswith("applied")
            assert same.json["hits"] == engine.send("POST", path, body).json["hits"]
