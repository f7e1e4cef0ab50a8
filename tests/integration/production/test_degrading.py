"""A part fails, the search does not, and the full ranking comes back by itself."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.library import SIZE, unseen_search
from tests.support.http import walk
from tests.support.model_server import FAULTS, model_server
from tests.support.processes import FAULTY_COMMAND, eventually, run, serving
from tests.support.servers import KeyValueServer, free_port

PATIENT = {"X-Rerank-Deadline-Ms": "60000"}


def recovers(client, index):
    return eventually(lambda: client.search(index, unseen_search()).outcome.startswith("applied"))


@pytest.fixture(scope="module")
def faulty(engine, warm_cache):
    with serving(engine.url, warm_cache(), "deadline_ms = 700\n", FAULTY_COMMAND) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("nan", "model_failed"), ("error", "model_failed"), ("slow", "model_deadline")],
)
def test_without_the_embedder_the_words_decide(faulty, library, fault, reason):
    (faulty.cache / "model-fault").write_text(fault)
    for _ in range(5):
        body, start = unseen_search(), time.monotonic()
        first = faulty.search(library, body)
        assert time.monotonic() - start < 1
        assert first.outcome.startswith(f"degraded; reason={reason};")
        assert first.outcome.endswith("fallback=lexical")
        assert (
            first.ids == faulty.using({"X-User": "b"}).pipeline("lexical").search(library, body).ids
        )
    assert faulty.metric("breaker_open", part="queries") == (fault != "slow")

    (faulty.cache / "model-fault").unlink()
    recovers(faulty, library)
    assert faulty.metric("breaker_open") == 0
    # The degraded order is continued, but is not served again as a first page.
    assert len({hit["_id"] for hit in first.hits + walk([faulty], library, body, 10, 10)}) == SIZE
    assert faulty.search(library, body).outcome.startswith("applied")
    assert "mountain" not in faulty.log.read_text()
    assert "input_ids" not in faulty.log.read_text()


@pytest.fixture(scope="module")
def server():
    with model_server() as front:
        yield front


@pytest.fixture(scope="module")
def scored_remotely(engine, warm_cache, server):
    config = f'cross_encoder_url = "{server.url}/rerank"\ncross_encoder_key = "sesame"\n'
    with serving(engine.url, warm_cache(), config) as proxy:
        yield proxy


@pytest.mark.parametrize("fault", FAULTS)
def test_without_the_remote_scorer_the_vectors_decide(scored_remotely, server, library, fault):
    best = scored_remotely.pipeline("best")
    recovers(best, library)
    server.faults["/rerank"], body = fault, unseen_search()
    hurt = best.using({"X-Rerank-Deadline-Ms": "500"}).search(library, body)
    server.faults.clear()
    reason = "cross_encoder_deadline" if fault == "slow" else "cross_encoder_failed"
    assert hurt.outcome == f"degraded; reason={reason}; pipeline=best; window=100"
    assert hurt.ids != best.pipeline("off").search(library, body).ids
    eventually(lambda: best.search(library, body).outcome.startswith("applied"))
    assert "mountain" not in scored_remotely.log.read_text()


def test_a_scorer_that_keeps_failing_is_left_in_peace(scored_remotely, server, library):
    best = scored_remotely.pipeline("best").using({"Authorization": "Basic caller"})
    recovers(best, library)
    server.requests.clear()
    server.faults["/rerank"], start = "429", time.monotonic()
    assert all(best.search(library, unseen_search()).status == 200 for _ in range(30))
    assert len(server.requests) <= 4 + time.monotonic() - start
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer sesame"}
    server.faults.clear()
    recovers(best, library)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_remote_embedders_faults_never_reach_the_store(engine, new_cache, server, library, fault):
    with serving(engine.url, new_cache(), f'model_url = "{server.url}/embed"\n') as proxy:
        body = unseen_search()
        server.faults["/embed"] = fault
        assert proxy.search(library, body).outcome.endswith("fallback=lexical")
        server.faults.clear()
        recovers(proxy.using(PATIENT), library)


def test_it_starts_while_its_model_server_and_redis_are_down(engine, new_cache, library):
    nowhere = f"127.0.0.1:{free_port()}"
    config = f'model_url = "http://{nowhere}/embed"\nredis = "redis://:secret@{nowhere}"\n'
    with serving(engine.url, new_cache(), config) as proxy:
        outcome = proxy.using(PATIENT).search(library, unseen_search()).outcome
        assert outcome.startswith("degraded; reason=model_unavailable")
        assert "secret" not in proxy.log.read_text()


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_redis_going_away_costs_only_time(engine, new_cache, library, how):
    with KeyValueServer() as redis:
        config = f'redis = "{redis.url}"\nmemory_max_mb = 0\n'
        with serving(engine.url, new_cache(), config) as proxy:
            recovers(proxy, library)
            redis.process.send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)
            for _ in range(10):
                body, start = unseen_search(), time.monotonic()
                first = proxy.search(library, body)
                assert first.status == 200
                assert time.monotonic() - start < 0.8
            rest = walk([proxy], library, body, 50, 10)
            assert len({hit["_id"] for hit in first.hits + rest}) == SIZE
            redis.stop()
            redis.start()
            eventually(lambda: recovers(proxy, library) and not proxy.metric("breaker_open"))
            assert redis.client.keys("*:vector:*")


@pytest.mark.parametrize("damage", ["overwritten", "truncated", "deleted", "before the start"])
def test_a_damaged_store_is_replaced(engine, proxy, warm_cache, library, damage):
    cache, body = warm_cache(), unseen_search()
    path = cache / "vectors.sqlite"
    if damage == "before the start":
        path.write_bytes(os.urandom(100_000))
    with serving(engine.url, cache, "memory_max_mb = 0\n") as hurt:
        recovers(hurt, library)
        if damage == "overwritten":
            with path.open("r+b") as file:
                file.write(os.urandom(path.stat().st_size))
        elif damage == "truncated":
            os.truncate(path, 5000)
        elif damage == "deleted":
            path.unlink()
        for _ in range(3):
            assert (
                hurt.using(PATIENT).search(library, body).hits == proxy.search(library, body).hits
            )
    assert run(cache, "warm", library, "--upstream", engine.url).returncode == 0
    assert (cache / "vectors.sqlite.damaged").exists() == (damage != "deleted")


def test_a_full_disk_costs_only_the_keeping_of_vectors(engine, proxy, new_cache, library):
    """No file may grow, which the process meets as it would a full disk."""
    with serving(engine.url, new_cache(), "deadline_ms = 60000\n") as hurt:
        unlimited, body = resource.RLIM_INFINITY, unseen_search()
        resource.prlimit(hurt.process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
        assert hurt.search(library, body).hits == proxy.search(library, body).hits
        assert hurt.metric("breaker_open", part="store_writes") == 1
        resource.prlimit(hurt.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        time.sleep(1.1)
        hurt.search(library, body | {"ext": {"es_rerank": {"window": 1000}}})
        assert hurt.metric("breaker_open") == 0


def test_past_its_room_it_sheds_reranking_and_pages_still_add_up(engine, fronted, library):
    front, proxy = fronted
    front.fault = lambda request, _: b'"size":10000' in request.body and time.sleep(1.5)
    wide = [unseen_search() | {"ext": {"es_rerank": {"window": 10_000}}} for _ in range(5)]
    with ThreadPoolExecutor(5) as pool:
        held = pool.map(lambda body: proxy.pipeline("same").search(library, body), wide)
        eventually(lambda: proxy.metric("queue_depth", queue="searches") == 5)
        shed = proxy.search(library, body := unseen_search())
        assert all(each.outcome.startswith("applied") for each in held)
    assert shed.outcome == "degraded; reason=overloaded"
    assert shed.hits + walk([proxy], library, body, 10, 10) == walk([engine], library, body, SIZE)
    assert proxy.metric("queue_depth", queue="searches") == 0
