"""Vectors keep up with the index."""

import uuid

import pytest

from tests.support.http import NDJSON, ndjson
from tests.support.processes import eventually, run, serving

TEXT = {"title": {"type": "text"}, "body": {"type": "text"}}


@pytest.fixture(scope="module")
def following(engine, new_cache):
    config = 'embed_writes = true\n[indices."quiet*"]\npipeline = "off"\n'
    with serving(engine.url, new_cache(), config) as proxy:
        yield proxy


def unseen_mark():
    """With digits, as the letters of a random name can spell a word of another language."""
    return f"volume {uuid.uuid4().int}"


def warm_after_the_writes(engine, proxy, index):
    eventually(lambda: not proxy.metric("queue_depth"))
    engine.send("POST", f"/{index}/_refresh")
    return run(proxy.cache, "warm", index, "--upstream", engine.url).stdout


@pytest.mark.parametrize("headers", [{}, {"Accept-Encoding": "gzip"}])
def test_documents_written_through_the_proxy_are_embedded(engine, following, new_index, headers):
    index, writer = new_index(properties=TEXT), following.using(headers)
    mark = unseen_mark()
    lines = [x for n in range(150) for x in ({"index": {}}, {"body": f"Note {n} in {mark}"})]
    lines += [{"index": {"_id": "rejected"}}, {"body": {"not": "text"}}, {"delete": {"_id": "x"}}]
    assert writer.send("POST", f"/{index}/_bulk", ndjson(lines), NDJSON).status == 200
    writer.send("PUT", f"/{index}/_doc/a%2Fb?routing=r", {"title": mark, "body": "One"})
    writer.send("PUT", f"/{index}/_create/c", {"title": mark, "body": "Two"})
    writer.send("POST", f"/{index}/_update/c", {"doc": {"body": "Half of it has changed"}})
    assert "0 embedded, 152 already stored" in warm_after_the_writes(engine, following, index)

    engine.send("POST", f"/{index}/_update/c", {"doc": {"body": "Changed behind its back"}})
    assert "1 embedded, 151 already stored" in warm_after_the_writes(engine, following, index)


def test_nothing_is_embedded_unasked(engine, proxy, following, new_index):
    for client, index in ((proxy, new_index()), (following, new_index(prefix="quiet"))):
        client.send("PUT", f"/{index}/_doc/1", {"body": f"A note in {unseen_mark()}"})
        assert "1 embedded" in warm_after_the_writes(engine, client, index)
