"""User Behavior Insights: query ids, records and events."""

import json
import resource
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.library import QUERY
from tests.support.front import answer, in_front_of
from tests.support.processes import eventually, serving

SHOP = "https://shop.example"


def click(query_id="q", rank=1, **more):
    attributes = {"object": {"object_id": 7}, "position": {"ordinal": rank}}
    event = {"action_name": "click", "timestamp": "2030-01-01T00:00:00Z", "query_id": query_id}
    return event | {"event_attributes": attributes} | more


def post(client, events, headers=None):
    data = events if isinstance(events, bytes) else json.dumps(events).encode()
    return client.send("POST", "/_rerank/events", data, headers)


def stored(engine, prefix, kind, count):
    """The records, once there are so many."""

    def found():
        engine.send("POST", f"/{prefix}_{kind}/_refresh")
        response = engine.search(f"{prefix}_{kind}", {"size": 1000, "sort": "timestamp"})
        return response.status == 200 and len(response.hits) >= count and response.hits

    return [hit["_source"] for hit in eventually(found, 30)]


@pytest.fixture
def logging(engine, warm_cache, events_prefix):
    config = f"""
        log_events = true
        events_prefix = "{events_prefix}"
        events_origins = ["{SHOP}"]
        events_authorization = "ApiKey own"
        deadline_ms = 60000
    """
    with in_front_of(engine.url) as front, serving(front.url, warm_cache(), config) as proxy:
        proxy.config = config
        yield front, proxy


def test_without_logging_a_search_still_gets_its_id_and_nothing_is_kept(engine, proxy, library):
    plain = proxy.search(library, {"query": QUERY})
    tagged = proxy.search(library, {"query": QUERY, "ext": {"ubi": {}}})
    uuid.UUID(tagged.json["ext"]["ubi"]["query_id"])
    assert (tagged.outcome, tagged.hits) == (plain.outcome, plain.hits)
    assert proxy.search(library, {"ext": {"ubi": {}}}, "?size=1&size=1").status == (
        engine.search(library, {}, "?size=1&size=1").status
    )
    assert proxy.msearch([{"index": library}, {"size": 0, "ext": {"ubi": {}}}] * 201).status == 200
    assert post(proxy, click()).status == 403
    assert not list(proxy.cache.glob("spool*"))
    assert proxy.search(library, {"ext": {"ubi": {"client_id": 5}}}).status == 400


def test_an_engine_with_the_plugin_keeps_its_own_log(engine, new_cache, library):
    with in_front_of(engine.url) as front, serving(front.url, new_cache()) as proxy:
        front.fault = lambda request, handler: b"ubi" in request.body and answer(handler, 200)
        body = {"query": QUERY, "ext": {"ubi": {"client_id": "c"}}}
        assert proxy.search(library, body).outcome == "skipped; reason=other_extension"
        assert json.loads(front.requests[-1].body) == body


def test_searches_are_recorded_as_they_were_served(engine, logging, library, events_prefix):
    front, proxy = logging
    ubi = {
        "query_id": "mine",
        "client_id": "c",
        "object_id_field": "shelf",
        "query_attributes": {"a": [1]},
    }
    first = proxy.search(library, {"query": QUERY, "ext": {"ubi": ubi}})
    assert first.json["ext"] == {"ubi": {"query_id": "mine"}}
    by_year = {"query": QUERY, "sort": "year", "ext": {"ubi": {"user_query": "typed"}}}
    second = proxy.search(library, by_year, "?pretty")
    assert (second.outcome, second.data[:2]) == ("skipped; reason=sort", b"{\n")
    third, untagged = proxy.msearch(
        [{}, by_year, {}, {"query": QUERY}], f"/{library}/_msearch"
    ).json["responses"]
    assert "ext" not in untagged

    records = {each["query_id"]: each for each in stored(engine, events_prefix, "queries", 3)}
    assert records["mine"].items() >= ubi.items()
    assert records["mine"]["user_query"] == QUERY["multi_match"]["query"]
    assert records["mine"]["query_response_hit_ids"] == [h["_source"]["shelf"] for h in first.hits]
    for response in (second.json, third):
        record = records[response["ext"]["ubi"]["query_id"]]
        assert (record["user_query"], record["query_response_hit_ids"]) == ("typed", second.ids)
    # Its own credentials go to its own indices, and nowhere else.
    for request in front.requests:
        is_own = events_prefix in request.path or request.path in ("/_bulk", "/_search/scroll")
        assert (request.headers.get("Authorization") == "ApiKey own") == is_own


def test_an_event_that_is_sent_again_counts_once(engine, logging, events_prefix):
    _, proxy = logging
    events = [click(rank=rank, colour="kept as it came") for rank in range(1, 4)]
    reordered = json.dumps(dict(reversed(events[0].items())), indent=1).encode()
    lines = b"\xef\xbb\xbf" + b"\r\n\r\n".join(json.dumps(event).encode() for event in events)
    assert [post(proxy, each).json["accepted"] for each in (events, reordered, lines)] == [3, 1, 3]
    stored(engine, events_prefix, "events", 3)
    post(proxy, [events[0], last := click(timestamp="2031-01-01T00:00:00Z")])
    found = stored(engine, events_prefix, "events", 4)
    assert sorted(found, key=str) == sorted(
        json.loads(json.dumps([*events, last], sort_keys=True)), key=str
    )


def test_acknowledged_events_outlast_an_outage_and_kill_9(engine, logging, library, events_prefix):
    front, proxy = logging
    front.fault = lambda request, handler: request.path == "/_bulk" and answer(handler, 503)
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda number: post(proxy, click(str(number))).status, range(200))
        assert set(statuses) == {202}
    assert proxy.search(library, {"query": QUERY, "ext": {"ubi": {}}}).outcome.startswith("applied")
    proxy.process.kill()
    with serving(engine.url, proxy.cache, proxy.config):
        found = stored(engine, events_prefix, "events", 200)
    assert sorted(int(event["query_id"]) for event in found) == list(range(200))


def test_events_that_cannot_be_kept_are_not_acknowledged(logging):
    _, proxy = logging
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (0, -1))
    assert post(proxy, click()).status == 503
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    eventually(lambda: post(proxy, click()).status == 202)


def test_bad_events_and_other_sites_are_refused(logging):
    _, proxy = logging
    for events, status, cause in [
        ([click(), click(timestamp="yesterday")], 400, "event 2: timestamp"),
        ({"timestamp": "2030-01-01"}, 400, "action_name"),
        (click(rank="first"), 400, "ordinal"),
        (b"{", 400, "not JSON"),
        (b"", 400, "1 to 1000"),
        ([click()] * 1001, 413, "1 to 1000"),
        (click(note="x" * 2**20), 413, "bytes"),
    ]:
        response = post(proxy, events)
        assert (response.status, cause in response.json["error"]["reason"]) == (status, True)
    assert post(proxy, click(), {"Origin": "https://other.example"}).status == 403
    for method in ("OPTIONS", "POST"):
        allowed = proxy.send(method, "/_rerank/events", click(), {"Origin": SHOP})
        assert allowed.headers["Access-Control-Allow-Origin"] == SHOP
    assert proxy.metric("events_total") == 1


def test_an_index_that_is_deleted_comes_back_with_its_mapping(engine, logging, events_prefix):
    _, proxy = logging
    index = f"/{events_prefix}_events"
    for _ in range(2):
        post(proxy, click())
        stored(engine, events_prefix, "events", 1)
        assert b'"text"' not in engine.get(f"{index}/_mapping").data
        engine.send("DELETE", index)

    engine.send("PUT", f"{index}/_doc/1", click("another program's"))
    post(proxy, click())
    eventually(lambda: "query_id as text" in proxy.log.read_text())
    engine.send("DELETE", index)
    assert stored(engine, events_prefix, "events", 1) == [click()]


def test_a_gateways_limit_on_size_holds_up_no_other_event(engine, logging, events_prefix):
    front, proxy = logging
    front.fault = lambda request, handler: len(request.body) > 2000 and answer(handler, 413)
    post(proxy, [click(note="x" * 2000), *(click(rank=rank) for rank in range(50))])
    assert len(stored(engine, events_prefix, "events", 50)) == 50
    eventually(lambda: "too_large" in proxy.log.read_text())
