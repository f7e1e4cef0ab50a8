"""The engine is slow, broken or gone."""

import select
import socket
import threading
import time
from contextlib import ExitStack

import pytest

from tests.integration.library import unseen_search
from tests.support.front import answer, hang_up, in_front_of
from tests.support.http import NDJSON, ndjson
from tests.support.processes import eventually, serving
from tests.support.servers import free_port

IMPATIENT = "upstream_timeout_ms = 900\ndeadline_ms = 60000\n"


@pytest.fixture(scope="module")
def _two_nodes(engine, warm_cache):
    with (
        in_front_of(engine.url) as one,
        in_front_of(engine.url) as two,
        serving(f"{one.url},{two.url}", warm_cache(), IMPATIENT) as proxy,
    ):
        yield proxy, one, two


@pytest.fixture
def two_nodes(_two_nodes):
    proxy, *nodes = _two_nodes
    for node in nodes:
        node.fault = None
        node.requests.clear()

    def both_are_used():
        proxy.get("/_cat")
        return all(any(each.path == "/_cat" for each in node.requests) for node in nodes)

    eventually(both_are_used)
    for node in nodes:
        node.requests.clear()
    return _two_nodes


def breaks_off(framing):
    def fault(request, handler):
        handler.wfile.write(b'HTTP/1.1 200 OK\r\n%s\r\n\r\n9\r\n{ "took":' % framing)
        return hang_up(request, handler)

    return fault


FAULTS = {
    "closes at once": (hang_up, 502),
    "closes in a body": (breaks_off(b"Content-Length: 900000"), 502),
    "closes in a chunk": (breaks_off(b"Transfer-Encoding: chunked"), 502),
    "speaks no HTTP": (lambda *both: both[1].wfile.write(b"SSH-2.0\r\n") and hang_up(*both), 502),
    "hangs": (lambda *both: time.sleep(2) or hang_up(*both), 504),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("pipeline", ["default", "off"])
def test_with_no_node_left_the_error_is_prompt_and_native(two_nodes, library, name, pipeline):
    proxy, one, two = two_nodes
    proxy.search(library, unseen_search())
    one.fault, status = FAULTS[name]
    two.fault, start = one.fault, time.monotonic()
    response = proxy.pipeline(pipeline).search(library, unseen_search(), "?preference=private")
    assert time.monotonic() - start < 1.9
    assert response.status == response.json["status"] == status
    assert response.json["error"]["root_cause"][0]["type"] == "upstream_exception"
    assert b"private" not in response.data + proxy.log.read_bytes()


@pytest.mark.parametrize("name", [*FAULTS, "is starting"])
def test_searches_go_on_through_the_other_node(two_nodes, library, name):
    proxy, one, _ = two_nodes
    one.fault = FAULTS[name][0] if name in FAULTS else lambda _, handler: answer(handler, 503)
    answers = [proxy.search(library, unseen_search()) for _ in range(8)]
    assert [len(each.hits) for each in answers] == [10] * 8
    assert sum(not each.outcome.startswith("applied") for each in answers) <= (name == "hangs")


def test_nodes_take_turns(two_nodes):
    proxy, one, two = two_nodes
    for _ in range(10):
        proxy.get("/_cluster/health")
    assert len(one.requests) == len(two.requests) == 5


@pytest.mark.parametrize("fault", [hang_up, lambda _, handler: answer(handler, 503)])
@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/a/_doc"),
        ("PUT", "/a/_doc/1"),
        ("DELETE", "/a"),
        ("GET", "/_search/scroll/x"),
        ("GET", "/a/_search?scroll=1m"),
    ],
)
def test_a_write_or_a_cursor_is_sent_once(two_nodes, fault, method, path):
    proxy, one, two = two_nodes
    for _ in range(2):
        proxy.get("/_cluster/health")
    one.fault = two.fault = fault
    assert proxy.send(method, path).status in (502, 503)
    assert [request.path for request in one.requests + two.requests].count(path) == 1


def test_a_write_may_take_longer_than_a_search(two_nodes):
    proxy, one, two = two_nodes
    one.fault = two.fault = lambda _, handler: time.sleep(1.2) or answer(handler, 200)
    assert proxy.send("POST", "/_reindex", {}).status == 200


def test_a_node_that_is_down_is_passed_over_also_by_writes_and_used_when_it_is_back(
    engine, new_cache, new_index
):
    index, port = new_index(), free_port()
    bulk = ndjson([line for _ in range(50) for line in ({"index": {}}, {"text": "x" * 2000})])
    with ExitStack() as stack:
        proxy = stack.enter_context(serving(f"{engine.url},http://localhost:{port}", new_cache()))
        for _ in range(4):
            assert not proxy.send("POST", f"/{index}/_bulk?refresh", bulk, NDJSON).json["errors"]
        assert engine.get(f"/{index}/_count").json["count"] == 200
        back = stack.enter_context(in_front_of(engine.url, port=port))
        eventually(
            lambda: proxy.get(f"/{index}") and f"/{index}" in [r.path for r in back.requests]
        )


def test_a_dead_node_does_not_hide_what_a_live_one_says(engine, warm_cache, library):
    with in_front_of(engine.url) as front:
        nodes = f"{front.url},http://localhost:{free_port()}"
        with serving(nodes, warm_cache()) as proxy:
            front.fault = lambda _, handler: answer(handler, 503, b'{"own":1}')
            assert {proxy.search(library, unseen_search()).data for _ in range(3)} == {b'{"own":1}'}
            front.fault = lambda request, h: b'"size":100' in request.body and hang_up(request, h)
            assert {proxy.search(library, unseen_search()).status for _ in range(3)} == {200}


def test_a_lone_node_is_used_the_moment_that_it_is_back(engine, new_cache, library):
    port = free_port()
    with serving(f"http://localhost:{port}", new_cache()) as proxy:
        for _ in range(2):
            assert proxy.search(library, unseen_search()).status == 502
            with in_front_of(engine.url, port=port):
                assert proxy.search(library, unseen_search()).status == 200


def test_a_caller_that_hangs_up_cancels_its_search(fronted, library):
    front, proxy = fronted
    has_arrived, was_cancelled = threading.Event(), threading.Event()

    def wait_for_the_end(request, handler):
        if "_search" in request.path:
            has_arrived.set()
            if select.select([handler.connection], [], [], 30)[0]:
                was_cancelled.set()
            return hang_up(request, handler)

    front.fault = wait_for_the_end
    with socket.create_connection((proxy.parts.hostname, proxy.parts.port)) as connection:
        connection.sendall(f"GET /{library}/_search?q=rivers HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        assert has_arrived.wait(30)
    assert was_cancelled.wait(10)
    assert proxy.metric("queue_depth", queue="searches") == 0
    assert sum("_search" in request.path for request in front.requests) == 1


def test_a_slow_search_raises_no_alarm_about_its_node(engine, warm_cache, library):
    with in_front_of(engine.url) as front, serving(front.url, warm_cache(), IMPATIENT) as proxy:
        front.fault = lambda request, _: "_search" in request.path and time.sleep(1.5)
        assert proxy.search(library, unseen_search()).status == 504
        assert "Cannot reach" not in proxy.log.read_text()
