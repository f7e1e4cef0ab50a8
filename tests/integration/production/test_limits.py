"""Past a limit the refusal is quick and cheap. Just below it, the engine answers."""

import gzip
import json
import resource
import time
import zlib

import pytest

from es_rerank.protocol.limits import MAX_NESTING, MAX_QUERY_LENGTH, MAX_SEARCHES
from tests.integration.library import unseen_search
from tests.support.http import JSON, NDJSON
from tests.support.processes import megabytes, serving

LIMIT = 32 * 2**20
GZIP = JSON | {"Content-Encoding": "gzip"}


def matching(text, **more):
    return json.dumps({"query": {"match": {"body": text}}} | more).encode()


def nested(depth):
    return b'{"aggs":{"a":{"max":{"field":"year"},"meta":%s1%s}}}' % (
        b'{"a":' * (depth - 3),
        b"}" * (depth - 3),
    )


def bomb():
    """A quarter of a gigabyte of spaces, in a quarter of a megabyte."""
    packer = zlib.compressobj(wbits=31)
    return b"".join(packer.compress(b" " * 2**24) for _ in range(16)) + packer.flush()


PAST = {
    "size": (lambda: b" " * (LIMIT + 1), JSON, 413, "max_body_mb"),
    "size, chunked": (lambda: (b" " * 2**20 for _ in range(40)), JSON, 413, "max_body_mb"),
    "inflated size": (bomb, GZIP, 413, "max_body_mb"),
    "nesting": (lambda: nested(MAX_NESTING + 1), JSON, 400, "nested"),
    "nesting, absurd": (lambda: b"[" * LIMIT, JSON, 400, "nested"),
    "query": (lambda: matching("a" * (MAX_QUERY_LENGTH + 1)), JSON, 400, "query text"),
    "own query": (
        lambda: matching("a", ext={"es_rerank": {"query": "a" * (MAX_QUERY_LENGTH + 1)}}),
        JSON,
        400,
        "query text",
    ),
    "window": (lambda: matching("a", ext={"es_rerank": {"window": 10_001}}), JSON, 400, "window"),
    "searches": (lambda: b"{}\n{}\n" * (MAX_SEARCHES + 1), NDJSON, 400, "_msearch"),
    "searches, absurd": (lambda: b"\n" * LIMIT, NDJSON, 400, "_msearch"),
}
WITHIN = {
    "size": (lambda: b" " * (LIMIT - 100) + matching("rivers"), JSON),
    "inflated size": (lambda: gzip.compress(b" " * (LIMIT - 100) + matching("rivers")), GZIP),
    "nesting": (lambda: nested(MAX_NESTING), JSON),
    "query": (lambda: matching("rivers" + " " * (MAX_QUERY_LENGTH - 6)), JSON),
    "many objects": (lambda: b'{"ext":[%s{}]}' % (b"{}," * 1_000_000), JSON),
    "searches": (lambda: b'{}\n{"size":0}\n' * 1000, NDJSON),
}


@pytest.fixture(scope="module")
def capped(engine, warm_cache, library):
    """A proxy that would die of 300 MB more data than it has at rest."""
    with serving(engine.url, warm_cache(), "deadline_ms = 60000\n") as proxy:
        proxy.search(library, unseen_search())
        cap = int((megabytes(proxy.process, "VmData") + 300) * 10**6)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (cap, cap))
        before = megabytes(proxy.process, "VmHWM")
        yield proxy
        assert megabytes(proxy.process, "VmHWM") < before + 200
        assert proxy.search(library, unseen_search()).outcome.startswith("applied")


def send(client, index, body, headers):
    return client.send("POST", f"/{index}/_{'m' * (headers is NDJSON)}search", body, headers)


@pytest.mark.parametrize("name", PAST)
def test_past_a_limit(capped, library, name):
    make, headers, status, cause = PAST[name]
    body, start = make(), time.monotonic()
    response = send(capped, library, body, headers)
    assert time.monotonic() - start < 3
    assert response.status == response.json["status"] == status
    assert cause in response.json["error"]["reason"]


@pytest.mark.parametrize("name", WITHIN)
def test_within_a_limit(engine, capped, library, name):
    make, headers = WITHIN[name]
    ours, theirs = (send(c, library, make(), headers) for c in (capped.pipeline("same"), engine))
    assert ours.untimed == theirs.untimed
