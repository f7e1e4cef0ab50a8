"""The `es-rerank` command, run for real."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.http import Client

COMMAND = [sys.executable, "-m", "es_rerank"]
FAULTY_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("faulty.py"))]
LITTERING_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("littering.py"))]

# `same` must give the engine's own answer; `reverse` shows whether hits are lost when they move.
TEST_PIPELINES = """
[pipelines.same]
stages = [{ type = "engine" }]

[pipelines.reverse]
stages = [{ type = "engine", weight = -1 }]
"""


def environment(cache, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("ES_RERANK_")}
    return inherited | {"ES_RERANK_CACHE_DIR": str(cache)} | variables


def run(cache, *arguments, **variables):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=environment(cache, **variables),
        capture_output=True,
        text=True,
        timeout=300,
    )


def eventually(check, seconds=45):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


@contextmanager
def started(command, ready, env, cwd=None):
    """Yields the process, its log, and the match of `ready` in the log."""
    with tempfile.NamedTemporaryFile() as output:
        log = Path(output.name)
        process = subprocess.Popen(command, env=env, cwd=cwd, stdout=output, stderr=output)

        def announcement():
            assert process.poll() is None, log.read_text()
            return re.search(ready, log.read_text())

        try:
            yield process, log, eventually(announcement, 600)
        finally:
            process.terminate()
            process.wait(60)


def configure(cache, config):
    (cache / "settings.toml").write_text(config + TEST_PIPELINES)


@contextmanager
def serving(upstream, cache, config="", command=COMMAND, **variables):
    """Yields a client of the proxy, with the proxy's `process`, `log` and `cache` attached."""
    configure(cache, config)
    arguments = ["serve", "--port", "0", "--config", cache / "settings.toml"]
    if upstream:
        arguments += ["--upstream", re.sub("//[^/]*@", "//", upstream)]
    env = environment(cache, **variables)
    with started([*command, *arguments], r"Ready on (\S+),", env, cache) as (process, log, ready):
        client = Client(ready[1], Client(upstream or "").headers)
        client.process, client.log, client.cache = process, log, cache
        yield client
        if command not in (FAULTY_COMMAND, LITTERING_COMMAND):
            assert "Traceback" not in log.read_text(), log.read_text()


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [
        int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


def megabytes(process, kind):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s*(\d+)", status)[1]) / 1000
