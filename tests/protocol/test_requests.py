import fnmatch
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.protocol.body import read_body
from es_rerank.protocol.media import accepts_gzip, json_body
from es_rerank.protocol.msearch import join_items, split_items
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, summarise
from es_rerank.protocol.paths import Endpoint, matches, route
from es_rerank.protocol.response import WidenedResponse
from es_rerank.protocol.search import read_search
from es_rerank.protocol.values import ValueFields
from es_rerank.protocol.widening import widen


def search(body, **params):
    return read_search("books", params, read_body(json.dumps(body).encode()))


def reason_of(action, *arguments, **keywords):
    with pytest.raises(KeepEngineOrder) as raised:
        action(*arguments, **keywords)
    return raised.value.outcome.reason


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/_search", (Endpoint.SEARCH, "")),
        ("POST", "/%3Ca-%7Bnow%2Fd%7D%3E,b/_search/", (Endpoint.SEARCH, "<a-{now/d}>,b")),
        ("POST", "/a/_msearch/template", (Endpoint.MSEARCH_TEMPLATE, "a")),
        ("POST", "/a/_async_search", (Endpoint.ASYNC_SEARCH, "a")),
        ("GET", "/_nodes/http", (Endpoint.SNIFF, "")),
        ("PUT", "/a/_search", (Endpoint.OTHER, "")),
        ("POST", "/a/_doc/_search", (Endpoint.WRITE, "a")),
    ],
)
def test_routes(method, path, expected):
    assert route(method, path) == expected


@given(st.text("ab*.", max_size=8), st.text("ab.", max_size=8))
def test_wildcards(pattern, name):
    assert matches(pattern, name) == fnmatch.fnmatchcase(name, pattern)


@pytest.mark.parametrize(
    ("body", "params", "reason"),
    [
        ({"retriever": {}}, {}, "retriever"),
        ({"slice": {}}, {}, "scroll"),
        ({"knn": [{"field": "v", "k": 3}, {"field": "w"}]}, {}, "knn"),
        ({}, {"source": "{}"}, "source_parameter"),
        ({"sort": {"_score": "desc", "year": "asc"}}, {}, "sort"),
        ({"size": "٣"}, {}, "unusual_paging"),
        ({"from": 2**31}, {"from": "0"}, "unusual_paging"),
    ],
)
def test_searches_that_are_not_understood(body, params, reason):
    assert reason_of(search, body, **params) == reason


def test_rewriting_keeps_the_bytes_of_everything_else():
    body = read_body(b'{"min_score": 1.10, "ext": {"es_rerank": {"window": 5}, "other": [1.0E2]}}')
    assert body.options == {"window": 5}
    assert body.encode({"size": 9}) == b'{"min_score":1.10,"ext":{"other":[1.0E2]},"size":9}'


def test_a_damaged_compressed_body_is_not_read():
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    for damaged in (b"{}", gzip.compress(b"{}")[:-4], gzip.compress(b"{") + gzip.compress(b"}")):
        assert reason_of(json_body, headers, damaged, 1000) == "unreadable_body"


@pytest.mark.parametrize(
    ("header", "expected"), [("br, GZIP;q=0.5", True), ("gzip;q=0", False), ("br", False)]
)
def test_accept_encoding(header, expected):
    assert accepts_gzip({"Accept-Encoding": header}) is expected


@given(st.integers(0, 60), st.integers(1, 40), st.integers(1, 25))
def test_pages_cut_from_widened_answers_join_up(matching, window, size):
    served = []
    for start in range(0, matching, size):
        widening = widen(search({"from": start, "size": size}), window, None, ValueFields(), False)
        hits = [{"_id": str(n)} for n in range(matching)][: json.loads(widening.body)["size"]]
        answer = json.dumps({"_shards": {}, "hits": {"hits": hits}}).encode()
        served += WidenedResponse(answer, widening, window).page(start, size, None)["hits"]["hits"]
    assert [json.loads(bytes(hit["_id"])) for hit in served] == list(map(str, range(matching)))


@given(
    st.booleans(),
    st.lists(st.sampled_from([b"\n{}\n", b"{}\r\n{ }\r\n", b"{}\n \t{}\n"]), min_size=1),
)
def test_an_msearch_is_split_and_joined_without_loss(blank_first_line, pairs):
    data = b"\n" * blank_first_line + b"".join(pairs)
    lead, items = split_items(data)
    assert (len(items), join_items(lead, items)) == (len(pairs), data)


def test_the_header_of_a_long_msearch_stays_short():
    header = summarise(
        [Outcome("skipped", "sort"), Outcome("applied", None, "default", None, 100)] * 100
    )
    assert header.endswith("unlisted; searches=176")
    assert len(header) < 2000
