"""Several workers, several replicas, and models on a server of their own."""

import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.integration.library import SIZE, unseen_search
from tests.support.http import walk
from tests.support.model_server import model_server
from tests.support.processes import FAULTY_COMMAND, configure, eventually, run, serving, workers_of
from tests.support.servers import KeyValueServer, infinity

PATIENT = {"X-Rerank-Deadline-Ms": "60000"}
PETS = [
    {"text": "A dog shaped keyring, made of brass"},
    {"text": "Filler sentence about nothing. " * 90 + "Puppies and dog breeds need meals of meat."},
    {"text": "What to feed a hungry dog at dinner"},
]
FEEDING = {"query": {"match": {"text": "dog"}}, "ext": {"es_rerank": {"query": "food for my pet"}}}


def assert_a_degraded_order_is_continued(clients, engine_order, library):
    body = unseen_search()
    first = clients[0].using({"X-Rerank-Deadline-Ms": "0"}).search(library, body)
    assert first.outcome.startswith("degraded")
    full = clients[-1].using(PATIENT | {"X-User": "another"}).search(library, body)
    assert full.outcome.startswith("applied")
    assert full.ids != first.ids
    pages = [
        clients[number % len(clients)].using(PATIENT).search(library, body | {"from": 10 * number})
        for number in range(1, 10)
    ]
    assert {page.outcome for page in pages} == {first.outcome}
    served = [id_ for page in (first, *pages) for id_ in page.ids]
    assert sorted(served) == sorted(engine_order.search(library, body | {"size": 100}).ids)


def test_workers_share_the_port_the_orders_the_store_and_the_metrics(engine, new_cache, library):
    with serving(engine.url, new_cache(), "workers = 3\naccess_log = true\n") as proxy:
        assert proxy.get("/_rerank/health").status == 200
        assert_a_degraded_order_is_continued([proxy], engine, library)
        body = unseen_search()
        assert len({str(proxy.using(PATIENT).search(library, body).hits) for _ in range(30)}) == 1
        assert proxy.metric("searches_total") == 41
        assert proxy.metric("workers_ready") == 3
        for worker in workers_of(proxy.process):
            assert f'"process": {worker}, "message": "POST' in proxy.log.read_text()
        taken = run(
            proxy.cache,
            "serve",
            "--upstream",
            engine.url,
            "--port",
            proxy.parts.port,
            "--workers",
            2,
        )
        assert "Cannot listen" in taken.stderr


def test_a_worker_that_its_model_kills_is_replaced(engine, warm_cache, library):
    with serving(engine.url, warm_cache(), "workers = 2\n", FAULTY_COMMAND) as proxy:
        before = workers_of(proxy.process)
        (proxy.cache / "model-fault").write_text("abort")
        with suppress(ConnectionError):
            proxy.search(library, unseen_search())
        assert all(proxy.search(library, unseen_search()).status == 200 for _ in range(20))
        eventually(lambda: proxy.metric("workers_ready") == 2)
        after = workers_of(proxy.process)
        assert len(set(after) - set(before)) == 1

        os.kill(proxy.process.pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_running, after)))


def test_a_replacement_survives_refused_settings_and_misses_no_reload(engine, new_cache):
    def reload(config):
        configure(proxy.cache, f"workers = 2\n{config}")
        proxy.process.send_signal(signal.SIGHUP)

    def statuses(key):
        asked = "GET", "/_rerank/experiments", None, {"Authorization": f"Bearer {key}"}
        return {proxy.send(*asked).status for _ in range(20)}

    with serving(engine.url, new_cache(), 'workers = 2\nadmin_token = "old"\n') as proxy:
        reload('admin_token = "bad"\nupstream_ca = "absent.pem"\n')
        eventually(lambda: proxy.metric("reloads_total", result="refused") == 2)
        os.kill(workers_of(proxy.process)[0], signal.SIGKILL)
        eventually(lambda: "being replaced" in proxy.log.read_text())
        assert statuses("old") == {200}

        replaced = proxy.log.read_text().count("being replaced")
        os.kill(workers_of(proxy.process)[0], signal.SIGKILL)
        eventually(lambda: proxy.log.read_text().count("being replaced") > replaced)
        reload('admin_token = "new"\n')
        eventually(lambda: statuses("old") == {401})


def is_running(pid):
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())


def test_a_model_that_cannot_load_stops_the_workers_with_one_message(engine, new_cache, tmp_path):
    arguments = "serve", "--upstream", engine.url, "--port", 0, "--workers", 2
    result = run(new_cache(), *arguments, ES_RERANK_MODEL=str(tmp_path))
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "config.json" in result.stderr


def test_two_replicas_serve_alternate_pages(engine, new_cache, library):
    with ExitStack() as stack:
        redis = stack.enter_context(KeyValueServer())
        config = f'redis = "{redis.url}"\n'
        replicas = [stack.enter_context(serving(engine.url, new_cache(), config)) for _ in range(2)]
        assert_a_degraded_order_is_continued(replicas, engine, library)

        warmed = run(
            new_cache(), "warm", library, "--upstream", engine.url, ES_RERANK_REDIS=redis.url
        )
        assert "already stored" in warmed.stdout
        body, patient = unseen_search(), [replica.using(PATIENT) for replica in replicas]
        assert walk(patient, library, body, 7) == walk(patient[:1], library, body, SIZE)
        assert not any(list(replica.cache.glob("vectors*")) for replica in replicas)
        stored = b"".join(redis.client.dump(key) + key for key in redis.client.scan_iter())
        assert b"mountain" not in stored


@pytest.mark.parametrize(
    ("vectors", "scorer"),
    [
        (("tei", "/embed"), ("tei", "/rerank")),
        (("cohere", "/v2/embed"), ("cohere", "/v2/rerank")),
        (("openai", "/v1/embeddings"), ("tei", "/rerank")),
    ],
)
def test_each_api_within_its_limits(engine, new_index, new_cache, library, vectors, scorer):
    with model_server() as server:
        config = f"""
            model_api = "{vectors[0]}"
            model_url = "{server.url}{vectors[1]}"
            cross_encoder_api = "{scorer[0]}"
            cross_encoder_url = "{server.url}{scorer[1]}"
            [pipelines.deep]
            stages = [{{ type = "cross_encoder", top = 100 }}]
        """
        with serving(engine.url, new_cache(), config) as proxy:
            for pipeline in ("default", "best", "deep"):
                client = proxy.using(PATIENT).pipeline(pipeline)
                assert client.search(library, unseen_search()).outcome.startswith("applied")
            assert client.pipeline("best").search(new_index(PETS), FEEDING).ids[0] == "2"


def test_with_infinity(engine, new_index, new_cache, proxy, library):
    pytest.importorskip("torch", reason="needs the models extra, whose torch Infinity borrows")
    with infinity() as url:
        variables = {
            "ES_RERANK_MODEL_URL": f"{url}/embeddings",
            "ES_RERANK_MODEL_API": "openai",
            "ES_RERANK_MODEL_KEY": "sesame",
            "ES_RERANK_CROSS_ENCODER_URL": f"{url}/rerank",
            "ES_RERANK_CROSS_ENCODER_API": "cohere",
            "ES_RERANK_CROSS_ENCODER_KEY": "sesame",
        }
        cache, pets = new_cache(), new_index(PETS)
        (cache / "models").unlink()
        assert (
            "3 embedded" in run(cache, "warm", pets, "--upstream", engine.url, **variables).stdout
        )
        with serving(engine.url, cache, "", **variables) as remote:
            for pipeline in ("default", "best"):
                client = remote.using(PATIENT).pipeline(pipeline)
                ours = client.search(pets, FEEDING)
                assert ours.outcome.startswith("applied")
                assert ours.ids[0] == proxy.pipeline(pipeline).search(pets, FEEDING).ids[0] == "2"
                assert client.search(library, unseen_search()).outcome.startswith("applied")
        assert not (cache / "models").exists()
        refused = run(
            cache,
            "check",
            pets,
            "--upstream",
            engine.url,
            **variables | {"ES_RERANK_MODEL_KEY": "no"},
        )
        assert "status 401" in refused.stdout
