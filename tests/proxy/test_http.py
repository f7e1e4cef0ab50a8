"""The proxy as an HTTP intermediary, before a server that records and misbehaves."""

import http.client
import socket
import threading

import pytest

from tests.support.front import answer, hang_up, in_front_of
from tests.support.processes import eventually, serving

SEARCH = {"query": {"match": {"text": "private words"}}}


@pytest.fixture(scope="module")
def _running(new_cache):
    with in_front_of(None) as front, serving(front.url, new_cache()) as proxy:
        eventually(lambda: front.requests)  # The proxy's own look at the engine.
        yield front, proxy


@pytest.fixture
def running(_running):
    _running[0].requests.clear()
    _running[0].fault = None
    return _running


def test_health_is_the_proxys_own(running):
    front, proxy = running
    assert proxy.get("/_rerank/health").json == {"status": "ok", "backlog": 0}
    assert proxy.get("/_rerank/absent").json["status"] == 404
    assert not front.requests


def test_request_headers_are_passed_on_and_none_are_added(running):
    front, proxy = running
    kept = {
        "Authorization": "Bearer " + "x" * 12_000,
        "Accept-Encoding": "br",
        "Content-Length": "2",
    }
    dropped = {"Connection": "X-Hop", "X-Hop": "1", "X-Rerank-Pipeline": "off"}
    proxy.send("PUT", "/a/_doc/%2e%2E?x=%2F;y=a+b", b"{}", kept | dropped)
    [request] = front.requests
    assert request.path == "/a/_doc/%2e%2E?x=%2F;y=a+b"
    assert request.headers == kept | {"Host": front.url.removeprefix("http://")}


def test_repeated_headers_and_redirects_reach_the_caller(running):
    front, proxy = running
    headers = [("Warning", "299 a"), ("Warning", "299 b"), ("Location", "/elsewhere")]
    front.fault = lambda _, handler: answer(handler, 307, b"", headers)
    response = proxy.get("/a")
    assert (response.status, response.headers.get_all("Warning")) == (307, ["299 a", "299 b"])
    assert len(front.requests) == 1


def test_one_callers_cookie_is_not_sent_for_another(running):
    front, proxy = running
    front.fault = lambda _, handler: answer(handler, 200, b"{}", [("Set-Cookie", "session=ann")])
    assert proxy.get("/a").headers["Set-Cookie"] == "session=ann"
    proxy.get("/a")
    assert "Cookie" not in front.requests[1].headers


def test_every_call_for_a_search_carries_the_callers_credentials(running):
    front, proxy = running
    proxy.search(
        "a", SEARCH, headers={"Authorization": "Basic secret", "X-Elastic-Client-Meta": "es"}
    )
    assert len(front.requests) > 1
    assert all(request.headers["Authorization"] == "Basic secret" for request in front.requests)


@pytest.mark.parametrize("method", ["PUT", "POST", "DELETE"])
def test_a_write_is_not_repeated_when_the_connection_breaks(running, method):
    front, proxy = running
    proxy.get("/")  # Leaves a kept-alive connection.
    front.fault = hang_up
    assert proxy.send(method, "/a/_doc/1").json["status"] == 502
    assert [request.method for request in front.requests] == ["GET", method]


def test_a_response_is_streamed_and_a_short_one_is_not_passed_off_as_whole(running):
    front, proxy = running
    received = threading.Event()

    def half(request, handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
        received.wait(30)
        return hang_up(request, handler)

    front.fault = half
    connection = http.client.HTTPConnection(proxy.parts.netloc, timeout=10)
    connection.request("GET", "/_cat/indices")
    response = connection.getresponse()
    assert response.read(4) == b"half"
    received.set()
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
    connection.close()


@pytest.mark.parametrize("target", ["/a/_search?q=private+café", "*"])
def test_a_malformed_request_is_refused_and_not_logged(running, target):
    front, proxy = running
    with socket.create_connection((proxy.parts.hostname, proxy.parts.port), 30) as connection:
        connection.sendall(f"OPTIONS {target} HTTP/1.1\r\nHost: proxy\r\n\r\n".encode())
        assert b" 400 " in connection.recv(20)
    assert not front.requests
    assert "private" not in proxy.log.read_text()


def test_an_unreachable_engine_is_reported_once_and_to_each_caller(new_cache):
    with in_front_of(None) as gone:
        pass
    with serving(gone.url, new_cache()) as proxy:
        response = proxy.search("a", SEARCH)
        assert (response.status, response.json["error"]["type"]) == (502, "upstream_exception")
        assert response.outcome == "skipped; reason=engine_unreachable"
        assert proxy.log.read_text().count(f"Cannot reach the engine at {gone.url}") == 1
