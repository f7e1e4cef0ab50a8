"""The official clients, given nothing but another URL."""

import json
import shutil
import subprocess
from pathlib import Path

import elasticsearch
import elasticsearch.helpers
import opensearchpy
import opensearchpy.helpers
import pytest

from tests.integration.library import QUERY, SIZE


@pytest.fixture
def expected(engine, proxy, library):
    ids = proxy.search(library, {"query": QUERY, "from": 2, "size": 5}).ids
    assert ids != engine.search(library, {"query": QUERY, "from": 2, "size": 5}).ids
    return ids


def ids(response):
    return [hit["_id"] for hit in response["hits"]["hits"]]


@pytest.mark.parametrize("compress", [False, True])
def test_elasticsearch_py(proxy, library, new_index, expected, compress):
    with elasticsearch.Elasticsearch(
        proxy.url, headers=proxy.headers, http_compress=compress
    ) as client:
        found = client.search(index=library, query=QUERY, from_=2, size=5, source_includes=["year"])
        assert ids(found) == expected
        assert (
            client.search(index=library, q="rivers").meta.headers["X-Rerank"].startswith("applied")
        )
        many = client.msearch(searches=[{"index": library}, {"query": QUERY, "from": 2, "size": 5}])
        assert ids(many["responses"][0]) == expected
        assert len(list(elasticsearch.helpers.scan(client, index=library, size=100))) == SIZE

        index = new_index()
        assert elasticsearch.helpers.bulk(client, [{"_index": index, "_id": "a", "x": 1}]) == (
            1,
            [],
        )
        assert client.exists(index=index, id="a")
        assert index in client.cat.indices(index=index).body
        with pytest.raises(elasticsearch.NotFoundError):
            client.search(index="es-rerank-test-absent", query=QUERY)


@pytest.mark.parametrize("compress", [False, True])
def test_opensearch_py(proxy, library, new_index, expected, compress):
    with opensearchpy.OpenSearch(
        proxy.url, headers=proxy.headers, http_compress=compress
    ) as client:
        assert ids(client.search(index=library, body={"query": QUERY}, from_=2, size=5)) == expected
        many = client.msearch(body=[{"index": library}, {"query": QUERY, "from": 2, "size": 5}])
        assert ids(many["responses"][0]) == expected
        assert len(list(opensearchpy.helpers.scan(client, index=library, size=100))) == SIZE
        assert opensearchpy.helpers.bulk(client, [{"_index": new_index(), "x": 1}]) == (1, [])


def test_sniffing_finds_only_the_proxy(proxy):
    options = {"headers": proxy.headers, "sniff_on_start": True}
    with elasticsearch.Elasticsearch(proxy.url, **options) as client:
        assert {node.base_url for node in client.transport.node_pool.all()} == {proxy.url}
    with opensearchpy.OpenSearch(proxy.url, sniff_timeout=10, **options) as client:
        assert {node.host for node in client.transport.connection_pool.connections} == {proxy.url}


def installed(tmp_path_factory, language, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    folder = tmp_path_factory.mktemp(language)
    shutil.copytree(Path(__file__).parent / "clients" / language, folder, dirs_exist_ok=True)
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    folder = installed(tmp_path_factory, "java", "mvn", "-B", "-q", "dependency:copy-dependencies")
    return ["java", "-cp", f"{folder}/target/dependency/*", folder / "Search.java"]


@pytest.fixture(scope="session")
def javascript(tmp_path_factory):
    return ["node", installed(tmp_path_factory, "javascript", "npm", "install") / "search.mjs"]


@pytest.mark.parametrize("language", ["java", "javascript"])
def test_elastics_other_clients(request, engine, proxy, library, expected, language):
    if (engine.is_elasticsearch and engine.major < 9) or proxy.headers:
        pytest.skip("these are version 9 clients, run without credentials")
    command = [*request.getfixturevalue(language), proxy.url, library, json.dumps(QUERY)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout.splitlines() == [" ".join(expected)] * 2, result.stderr
