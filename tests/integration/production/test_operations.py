"""Metrics, logs, probes, reloading, stopping and being killed."""

import json
import signal
import socket
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from es_rerank.storage.vectors import checksum
from tests.integration.library import unseen_search
from tests.support.front import in_front_of
from tests.support.http import Client
from tests.support.processes import (
    COMMAND,
    FAULTY_COMMAND,
    configure,
    environment,
    eventually,
    serving,
)
from tests.support.servers import free_port


def test_metrics_and_logs_tell_what_happened_but_not_what_was_asked(engine, warm_cache, library):
    config = "access_log = true\ndeadline_ms = 60000\n"
    with serving(engine.url, warm_cache(), config) as proxy:
        caller, body = proxy.using({"Authorization": "Bearer private"}), unseen_search()
        for search in (body, body, body | {"sort": "year"}):
            caller.search(library, search, "?preference=private")
        caller.pipeline("private").search(library, body)
        assert proxy.metric("searches_total", outcome="applied", pipeline="default") == 2
        assert proxy.metric("searches_total", outcome="skipped", reason="sort") == 1
        assert proxy.metric("responses_total", status="4xx") == 1
        assert proxy.metric("search_seconds_count", part="engine") == 3
        assert proxy.metric("stage_seconds_count", stage="maxsim") >= 1
        assert proxy.metric("model_seconds_count", queue="queries", phase="running") == 1
        assert proxy.metric("cache_lookups_total", cache="store", result="hit") == 100
        for cache in ("queries", "rankings"):
            for result in ("hit", "miss"):
                assert proxy.metric("cache_lookups_total", cache=cache, result=result) == 1
        told = proxy.get("/_rerank/metrics").data.decode()
        eventually(lambda: proxy.log.read_text().count("es_rerank.access") == 4)
        lines = [json.loads(line) for line in proxy.log.read_text().splitlines()]
    assert [line["status"] for line in lines if "status" in line] == [200, 200, 200, 400]
    assert not any(word in told + str(lines) for word in ("private", "mountain", library))


def test_a_cached_ranking_follows_the_text(engine, proxy, new_index):
    index = new_index([{"text": "a dog and a tax form"}, {"text": "a dog eats its food"}])
    body = {"query": {"match": {"text": "dog"}}, "ext": {"es_rerank": {"query": "hungry pets"}}}
    engine.send("PUT", f"/{index}/_doc/0?refresh", {"text": "a dog signs tax forms"})
    assert proxy.pipeline("best").search(index, body).ids == ["1", "0"]
    engine.send("PUT", f"/{index}/_doc/0?refresh", {"text": "hungry dog and hungry pets"})
    assert proxy.pipeline("best").search(index, body).ids == ["0", "1"]


def test_a_log_that_nobody_reads_stops_no_search(engine, new_cache):
    port = free_port()
    command = [*COMMAND, "serve", "--upstream", engine.url, "--port", str(port)]
    env = environment(new_cache(), ES_RERANK_ACCESS_LOG="true")
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE) as process:
        try:
            assert b"Ready" in process.stderr.readline()
            client = Client(f"http://127.0.0.1:{port}")
            assert all(client.get("/_cluster/health").status == 200 for _ in range(600))
            process.terminate()
            assert process.wait(20) == 0
        finally:
            process.kill()


def test_it_is_alive_before_it_is_ready(engine, new_cache, library):
    port, cache = free_port(), new_cache()
    (cache / "model-fault").write_text("slow")
    command = [*FAULTY_COMMAND, "serve", "--upstream", engine.url, "--port", str(port)]
    client = Client(f"http://127.0.0.1:{port}")

    def is_alive():
        with suppress(OSError):
            return client.get("/_rerank/live").status == 200

    with subprocess.Popen(command, env=environment(cache), stderr=subprocess.DEVNULL) as process:
        try:
            eventually(is_alive)
            assert client.get("/_rerank/ready").json == {"status": "loading"}
            assert len(client.search(library, unseen_search()).hits) == 10
            eventually(lambda: client.get("/_rerank/ready").status == 200)
        finally:
            process.kill()


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drains(engine, warm_cache, library, workers):
    config = f"drain_seconds = 1\nworkers = {workers}\n"
    with (
        in_front_of(engine.url) as front,
        serving(front.url, warm_cache(), config) as proxy,
        ThreadPoolExecutor(1) as pool,
        socket.create_connection((proxy.parts.hostname, proxy.parts.port)) as upload,
    ):
        front.fault = lambda request, _: "slow" in request.path and time.sleep(2)
        slow = pool.submit(proxy.search, library, unseen_search(), "?preference=slow")
        head = f"POST /{library}/_count HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
        upload.sendall(f"{head}Content-Length: 2\r\n\r\n{{".encode())
        eventually(lambda: any("slow" in request.path for request in front.requests))
        proxy.process.terminate()
        eventually(lambda: proxy.get("/_rerank/ready").json == {"status": "draining"})
        late = proxy.search(library, unseen_search())
        assert (late.status, proxy.get("/_rerank/live").status) == (200, 200)
        assert (slow.result().status, slow.result().headers["Connection"]) == (200, "close")
        with pytest.raises(ConnectionRefusedError):
            proxy.get("/")
        upload.sendall(b"}")
        assert b" 200 " in upload.recv(20)
        assert proxy.process.wait(20) == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_reload_takes_good_settings_and_keeps_the_old_ones_otherwise(
    engine, warm_cache, library, workers
):
    base = f'workers = {workers}\nadmin_token = "sesame"\nupstream = "{engine.url}"\n'
    with serving(None, warm_cache(), base) as proxy, in_front_of(engine.url) as front:
        admin = proxy.using({"Authorization": "Bearer sesame"})

        def windows():
            searches = (proxy.pipeline("same").search(library, unseen_search()) for _ in range(12))
            return {search.outcome.rpartition("=")[2] for search in searches}

        configure(proxy.cache, base.replace(engine.url, front.url) + "window = 20\n")
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: proxy.metric("reloads_total", result="applied") == workers)
        assert (windows(), bool(front.requests)) == ({"20"}, True)

        for bad, cause in [
            ("window = ", "TOML"),
            ("windows = 5", "windows"),
            ('pipeline = "absent"', "absent"),
            ("threads = 77", "restart to change threads"),
            ('upstream_ca = "absent.pem"', "absent.pem"),
        ]:
            configure(proxy.cache, f"{base}{bad}\n")
            assert cause in admin.send("POST", "/_rerank/reload").json["error"]["reason"]
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: proxy.metric("reloads_total", result="refused") == 5 + workers)
        assert windows() == {"20"}

        configure(proxy.cache, base + "window = 30\n")
        assert admin.send("POST", "/_rerank/reload").status == 200
        eventually(lambda: windows() == {"30"})


def test_it_starts_with_no_hub(engine, warm_cache, library):
    with in_front_of(None) as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(cache := warm_cache())}
        with serving(engine.url, cache, "deadline_ms = 60000\n", **variables) as proxy:
            assert proxy.search(library, unseen_search()).outcome.startswith("applied")
        assert not hub.requests


@pytest.mark.parametrize("command", ["warm", "serve"])
def test_after_kill_9_the_store_holds_only_whole_entries(engine, new_index, new_cache, command):
    index = new_index({"text": f"Report {n} on " + "river banks " * 30} for n in range(1500))
    cache, body, counts = new_cache(), {"query": {"match": {"text": "river"}}}, [0]

    def rows():
        with suppress(sqlite3.Error), closing(sqlite3.connect(cache / "vectors.sqlite")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return db.execute("SELECT key, value, checksum FROM vectors").fetchall()
        return []

    for _ in range(3):
        with ExitStack() as stack:
            if command == "warm":
                arguments = [*COMMAND, "warm", index, "--upstream", engine.url]
                process = stack.enter_context(subprocess.Popen(arguments, env=environment(cache)))
            else:
                proxy = stack.enter_context(serving(engine.url, cache, "window = 1500\n"))
                process = proxy.process
                proxy.search(index, body)
            eventually(lambda: len(rows()) > counts[-1] + 20)
            process.kill()
        assert all(check == checksum(key, value) for key, value, check in rows())
        counts.append(len(rows()))
    assert counts[-1] < 1500
    assert not (cache / "vectors.sqlite.damaged").exists()
