"""Everything that is not a search reaches the engine as it was sent."""

import gzip
import json
import re
import socket
import sys
from pathlib import Path

import pytest

from tests.support.http import JSON, NDJSON, ndjson


def test_a_document_with_the_id_search_is_indexed(proxy, new_index):
    index = new_index()
    answer = proxy.send("POST", f"/{index}/_doc/_search", {"query": {"match": {"a": "b"}}})
    assert (answer.status, answer.json["_id"], answer.outcome) == (201, "_search", None)


@pytest.mark.parametrize("encoded", ["%2E%2E", "a%2Fb", "caf%C3%A9"])
def test_deleting_a_document_with_an_odd_id_deletes_only_that(engine, proxy, new_index, encoded):
    index = new_index([{"text": "stays"}])
    assert proxy.send("PUT", f"/{index}/_doc/{encoded}", {"text": "goes"}).status == 201
    assert proxy.send("DELETE", f"/{index}/_doc/{encoded}").json["result"] == "deleted"
    assert engine.get(f"/{index}/_doc/0").json["found"]


@pytest.mark.parametrize("path", ["//{}/_search", "/{}/%5Fsearch", "/{}/_mapping", "/{}/_doc/3"])
def test_other_paths_get_the_engines_answer(engine, proxy, library, path):
    ours, theirs = (client.get(path.format(library)) for client in (proxy, engine))
    assert (ours.status, ours.data, ours.outcome) == (theirs.status, theirs.data, None)


def test_head_keeps_its_length(engine, proxy, library):
    ours, theirs = (client.send("HEAD", f"/{library}/_doc/3") for client in (proxy, engine))
    assert (ours.status, ours.data) == (200, b"")
    assert ours.headers["Content-Length"] == theirs.headers["Content-Length"]


def test_compressed_bodies_stay_compressed(proxy, new_index):
    body = gzip.compress(ndjson([{"index": {}}, {"text": "river"}] * 2000))
    headers = NDJSON | {"Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
    answer = proxy.send("POST", f"/{new_index()}/_bulk", body, headers)
    assert len(json.loads(gzip.decompress(answer.data))["items"]) == 2000


def test_a_chunked_search_is_reranked(proxy, library):
    chunks = iter([b'{"query": {"match": ', b'{"body": "rivers"}}}'])
    assert proxy.search(library, chunks, headers=JSON).outcome.startswith("applied")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_search_over_the_size_limit_is_streamed(proxy, library, chunked):
    body = b'{"query": {"match": {"body": "rivers"}}' + b" " * 5_000_000 + b"}"
    answer = proxy.search(library, iter([body]) if chunked else body, headers=JSON)
    assert (answer.outcome, len(answer.hits)) == ("skipped; reason=too_large", 10)


def test_expect_continue_as_curl_sends_it(proxy, library):
    body = b'{"size": 1}'
    head = [f"POST /{library}/_search?q=rivers HTTP/1.1", "Host: proxy", "Connection: close"]
    head += [f"{name}: {value}" for name, value in (proxy.headers | JSON).items()]
    head += ["Expect: 100-continue", f"Content-Length: {len(body)}", "", ""]
    with socket.create_connection((proxy.parts.hostname, proxy.parts.port), 30) as connection:
        connection.sendall("\r\n".join(head).encode())
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_100_mb_bulk_is_streamed(proxy, new_index):
    def peak_kb():
        return int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])

    process = Path(f"/proc/{proxy.process.pid}")
    (process / "clear_refs").write_text("5")  # Resets the peak.
    before = peak_kb()
    # Padding between the tokens makes the request large without filling the engine's heap.
    pair = b'{"index":' + b" " * 100_000 + b'{}}\n{"text": "river"}\n'
    headers = NDJSON | {"Content-Length": str(1000 * len(pair))}
    answer = proxy.send("POST", f"/{new_index()}/_bulk", iter([pair] * 1000), headers)
    assert (answer.json["errors"], len(answer.json["items"])) == (False, 1000)
    assert peak_kb() - before < 20_000
