import re
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.integration.library import QUERY, SIZE
from tests.support.front import answer, in_front_of
from tests.support.processes import COMMAND, environment, eventually, run, serving


def stored(cache):
    uri = f"file:{cache}/vectors.sqlite?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        return db.execute("SELECT count(*) FROM vectors").fetchone()[0]
    return 0


def test_serve_needs_no_vectors_but_those_that_warm_made(engine, library, new_cache):
    cache = new_cache()
    result = run(cache, "warm", library, "--upstream", engine.url)
    assert f"{SIZE}/{SIZE}" in result.stdout
    assert f"{SIZE} embedded" in result.stdout
    with serving(engine.url, cache, "deadline_ms = 60000\nwindow = 1000\n") as proxy:
        for source in (True, False):
            assert proxy.search(library, {"query": QUERY, "_source": source}).outcome.startswith(
                "applied"
            )
    assert stored(cache) == SIZE


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes(engine, new_index, new_cache, stop):
    documents = [{"text": f"Report {n} on " + "rivers and their banks " * 12} for n in range(1200)]
    index, cache = new_index([*documents, {"year": 1}]), new_cache()
    arguments = ["warm", index, "--upstream", engine.url]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        env=environment(cache, ES_RERANK_THREADS="1"),
        stderr=subprocess.PIPE,
    ) as process:
        eventually(lambda: stored(cache))
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    counts = re.search(
        r"(\d+) embedded, (\d+) already stored, 1 without", run(cache, *arguments).stdout
    )
    assert 0 < int(counts[2]) == 1200 - int(counts[1]) < 1200


def test_credentials_are_sent_and_never_shown(engine, library, new_cache):
    cache = new_cache()
    with in_front_of(engine.url) as front:
        front.fault = lambda _, handler: answer(handler, 401)
        refused = run(
            cache, "warm", library, "--upstream", front.url.replace("//", "//ann:s%40fe@")
        )
        assert front.requests[-1].headers["Authorization"] == "Basic YW5uOnNAZmU="
        run(cache, "warm", library, "--upstream", front.url, ELASTIC_API_KEY="abc")
        assert front.requests[-1].headers["Authorization"] == "ApiKey abc"
    assert refused.returncode == 1
    assert "refused" in refused.stderr
    assert "fe@" not in refused.stderr


def test_a_missing_index_and_one_without_text(engine, new_index, new_cache):
    for index, message in [
        ("es-rerank-test-absent", "no index"),
        ("es-rerank-test-absent*", "no index"),
        (new_index([{"n": 1}]), "has text"),
    ]:
        result = run(new_cache(), "warm", index, "--upstream", engine.url)
        assert result.returncode == 1
        [line] = result.stderr.splitlines()
        assert message in line
