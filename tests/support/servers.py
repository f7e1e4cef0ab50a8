"""Real Valkey, Redis and Infinity servers on loopback."""

import asyncio
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import rattler
import redis

from benchmarks.environments import INFINITY, QUIET, environment_with
from es_rerank.demo.node import engines_folder
from es_rerank.settings import Settings
from tests.support.http import Client
from tests.support.processes import eventually, started


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


class KeyValueServer:
    """It can be stopped and started again on the same port, and then has lost everything."""

    def __init__(self, program="valkey-server"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        self._program = _installed(program)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen([self._program, *options], stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


def _installed(program):
    path = engines_folder() / program / "bin" / program

    async def install():
        here = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], [program], virtual_packages=here)
        await rattler.install(packages, path.parents[1], show_progress=False)

    if not path.exists():
        asyncio.run(install())
    return path


@contextmanager
def infinity():
    """Yields the URL of a server with the default embedder and cross-encoder."""
    port, settings = free_port(), Settings()
    command = [
        *(environment_with(INFINITY) / "infinity_emb", "v2", "--host", "127.0.0.1"),
        *("--port", str(port), "--model-id", settings.model, "--model-id", settings.cross_encoder),
        *(
            "--engine",
            "torch",
            "--no-bettertransformer",
            "--no-model-warmup",
            "--api-key",
            "sesame",
        ),
    ]
    with (
        tempfile.TemporaryDirectory() as home,
        started(command, "Uvicorn running", os.environ | QUIET | {"INFINITY_HOME": home}, home),
    ):
        url = f"http://127.0.0.1:{port}"
        assert Client(url).get("/health").status == 200
        yield url
