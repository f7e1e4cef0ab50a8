import os
import sqlite3
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from es_rerank.tracking.records import KINDS
from tests.integration import library as corpus
from tests.support.engines import docker_runs, engine_names, local_engine
from tests.support.front import in_front_of
from tests.support.http import NDJSON, Client, ndjson
from tests.support.processes import eventually, run, serving


@pytest.fixture(scope="session")
def docker_compose_file():
    return str(Path(__file__).parents[2] / "docker" / "engines.yaml")


@pytest.fixture(scope="session")
def docker_setup():
    return [f"up --detach {' '.join(engine_names())}"]


@pytest.fixture(scope="session", params=engine_names())
def engine(request):
    """A client of the engine itself, with `is_elasticsearch` and `major` attached."""
    with ExitStack() as stack:
        if request.param == "given":
            url = os.environ["TEST_ENGINE_URL"].rstrip("/")
        elif docker_runs():
            port = request.getfixturevalue("docker_services").port_for(request.param, 9200)
            url = f"http://{request.getfixturevalue('docker_ip')}:{port}"
        else:
            url = stack.enter_context(local_engine(request.param))
        client = Client(url)

        def is_up():
            with suppress(OSError):
                return client.get("/_cluster/health?wait_for_status=yellow").status == 200

        eventually(is_up, 300)
        nodes = client.get("/_nodes/_local/plugins")
        [node] = nodes.json["nodes"].values()
        client.is_elasticsearch = "X-Elastic-Product" in nodes.headers
        client.major = int(node["version"].split(".")[0])
        client.modules = {module["name"] for module in node["modules"]}
        yield client


def pytest_collection_modifyitems(items):
    """What is in `production` does not depend on the kind of engine, so runs on the first only."""
    items[:] = [
        item
        for item in items
        if item.path.parent.name != "production"
        or getattr(item, "callspec", None) is None
        or item.callspec.params.get("engine", engine_names()[0]) == engine_names()[0]
    ]


@pytest.fixture(scope="session")
def new_index(engine):
    """Makes an index under a name of its own, and deletes only those afterwards."""
    names = []

    def make(documents=(), properties=None, settings=None, mappings=None, prefix=""):
        name = f"{prefix}es-rerank-test-{uuid.uuid4().hex[:12]}"
        definition = {
            "settings": {"number_of_replicas": 0} | (settings or {}),
            "mappings": {"properties": properties or {}} | (mappings or {}),
        }
        created = engine.send("PUT", f"/{name}", definition)
        assert created.status == 200, created.data
        names.append(name)
        lines = [x for n, doc in enumerate(documents) for x in ({"index": {"_id": str(n)}}, doc)]
        if lines:
            indexed = engine.send("POST", f"/{name}/_bulk?refresh=true", ndjson(lines), NDJSON)
            assert indexed.json["errors"] is False, indexed.data
        return name

    yield make
    for name in names:
        engine.send("DELETE", f"/{name}")


@pytest.fixture(scope="session")
def library(new_index):
    return new_index(corpus.documents(), corpus.PROPERTIES, {"number_of_shards": 2})


@pytest.fixture(scope="session")
def proxy(engine, library, new_cache):
    """Has the library's vectors, and waits for any others."""
    cache = new_cache()
    warmed = run(cache, "warm", library, "--upstream", engine.url)
    assert warmed.returncode == 0, warmed.stderr
    with serving(engine.url, cache, "deadline_ms = 60000\n") as client:
        yield client


@pytest.fixture(scope="session")
def warm_cache(proxy, new_cache):
    """Makes a cache folder whose store has the library's vectors."""

    def make():
        cache = new_cache()
        with (
            closing(sqlite3.connect(proxy.cache / "vectors.sqlite")) as full,
            closing(sqlite3.connect(cache / "vectors.sqlite")) as copy,
        ):
            full.backup(copy)
        return cache

    return make


@pytest.fixture(scope="session")
def _fronted(engine, new_cache):
    with (
        in_front_of(engine.url) as front,
        serving(front.url, new_cache(), "deadline_ms = 60000\n") as client,
    ):
        yield front, client


@pytest.fixture
def fronted(_fronted):
    """A front before the engine, and a proxy before that."""
    front, _ = _fronted
    front.requests.clear()
    front.fault = None
    return _fronted


@pytest.fixture
def events_prefix(engine):
    prefix = f"es-rerank-test-{uuid.uuid4().hex[:12]}"
    yield prefix
    for kind in KINDS:
        engine.send("DELETE", f"/{prefix}_{kind}")
