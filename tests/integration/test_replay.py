"""Widening can break a search that the engine would have answered. The caller never notices."""

import json

import pytest

from tests.integration.library import QUERY
from tests.support.front import answer
from tests.support.http import JSON

RIVER = {"query": {"match": {"text": "river"}}, "size": 2}
DOCUMENTS = [{"text": "river " + "stone " * n} for n in range(6)]


def assert_replayed(proxy, engine, index, body):
    ours = proxy.search(index, body | {"ext": {"es_rerank": {"pipeline": "reverse"}}})
    assert ours.outcome == "degraded; reason=widening_failed"
    assert ours.status == 200
    assert ours.untimed == engine.search(index, body).untimed


def test_a_small_result_window(engine, proxy, new_index):
    small = new_index(DOCUMENTS, settings={"max_result_window": 20})
    assert_replayed(proxy, engine, small, RIVER)
    # Beside another index, the engine answers 200 and drops this one.
    assert_replayed(proxy, engine, f"{small},{new_index(DOCUMENTS)}", RIVER)


def test_a_highlight_that_fails_outside_the_page(engine, proxy, new_index):
    index = new_index(DOCUMENTS, settings={"highlight.max_analyzed_offset": 25})
    assert_replayed(proxy, engine, index, RIVER | {"highlight": {"fields": {"text": {}}}})


def test_an_index_without_source(engine, proxy, new_index):
    stored = {"text": {"type": "text", "store": True}}
    index = new_index(DOCUMENTS, stored, mappings={"_source": {"enabled": False}})
    hidden = proxy.search(index, RIVER | {"_source": False})
    assert hidden.untimed == engine.search(index, RIVER | {"_source": False}).untimed
    assert proxy.search(index, RIVER).outcome == "skipped; reason=no_document_text"
    assert proxy.search(index, RIVER | {"stored_fields": ["text"]}).outcome.startswith("applied")


def test_a_source_with_comments(engine, proxy, new_index):
    index = new_index([*DOCUMENTS, b'{"text": "river a b c d e f g h" /* last */}'])
    assert_replayed(proxy, engine, index, RIVER)


@pytest.mark.parametrize("garbage", [b"<html>", b"{}", b'{"hits": {"hits": [1]}}'])
def test_a_replay_sends_the_original_bytes(fronted, library, garbage):
    front, proxy = fronted
    front.fault = lambda request, handler: (
        b'"size":100' in request.body and answer(handler, 200, garbage)
    )
    body = json.dumps({"query": QUERY}, indent=3).encode()
    assert len(proxy.search(library, body, "?size=3&filter_path=hits", JSON).hits) == 3
    assert front.requests[-1].body == body
    assert front.requests[-1].path == f"/{library}/_search?size=3&filter_path=hits"


def test_a_partial_result_is_reranked_and_not_replayed(engine, fronted, library):
    front, proxy = fronted
    widened = engine.search(library, {"query": QUERY, "size": 100}).json | {"timed_out": True}
    partial = json.dumps(widened).encode()
    front.fault = lambda request, handler: (
        "_search" in request.path and answer(handler, 200, partial)
    )
    ours = proxy.pipeline("reverse").search(library, {"query": QUERY})
    assert (ours.outcome.split(";")[0], ours.json["timed_out"]) == ("applied", True)
    assert sum("_search" in request.path for request in front.requests) == 1


def test_a_search_pipeline_that_truncates_the_window(engine, proxy, library):
    if "search-pipeline-common" not in engine.modules:
        pytest.skip("search pipelines are OpenSearch's")
    truncate = {"response_processors": [{"truncate_hits": {"target_size": 5}}]}
    body = {"query": QUERY, "search_pipeline": truncate}
    ours = proxy.search(library, body)
    assert ours.outcome.startswith("applied")
    assert sorted(ours.ids) == sorted(engine.search(library, body).ids)


def test_a_window_too_large_to_hold(fronted, library):
    front, proxy = fronted

    def enormous(request, handler):
        if is_widened := b'"size":100' in request.body:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 40000000\r\n\r\n{")
        return is_widened

    front.fault = enormous
    ours = proxy.search(library, {"query": QUERY})
    assert (ours.outcome, len(ours.hits)) == ("skipped; reason=too_large", 10)
