"""Which engines the integration tests run on. docs/development.md has the rules."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import zipfile
from contextlib import AsyncExitStack, contextmanager
from functools import cache
from pathlib import Path

from es_rerank.demo.node import Distribution, engines_folder, install_opensearch, running_node

ELASTICSEARCH_VERSIONS = {"elasticsearch-8": "8.19.21", "elasticsearch-9": "9.5.3"}


@cache
def docker_runs():
    if not shutil.which("docker"):
        return False
    checks = (["docker", "info"], ["docker", "compose", "version"])
    return all(subprocess.run(check, capture_output=True).returncode == 0 for check in checks)


def engine_names():
    if os.environ.get("TEST_ENGINE_URL"):
        return ["given"]
    if chosen := os.environ.get("TEST_ENGINES"):
        return chosen.split(",")
    return ["opensearch", *ELASTICSEARCH_VERSIONS] if docker_runs() else ["opensearch"]


@contextmanager
def local_engine(name):
    with asyncio.Runner() as runner:
        distribution, settings = runner.run(install_opensearch()), {}
        if name != "opensearch":
            home = _install_elasticsearch(ELASTICSEARCH_VERSIONS[name])
            distribution = Distribution("elasticsearch", "ES", home, distribution.java_home)
            settings = {"xpack.security.enabled": "false"}
        stack = AsyncExitStack()
        try:
            yield runner.run(stack.enter_async_context(running_node(distribution, settings)))
        finally:
            runner.run(stack.aclose())


def _install_elasticsearch(version):
    """Elastic's minimal server, which it publishes for Maven."""
    home = engines_folder() / f"elasticsearch-{version}"
    if not home.exists():
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            artifact = f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip"
            copy = ["dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={scratch}"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", *copy], cwd=scratch, check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.zip"))) as archive:
                archive.extractall(scratch)
            unpacked = Path(scratch, home.name)
            for launcher in (unpacked / "bin").iterdir():
                launcher.chmod(0o755)
            for writable in ("logs", "plugins"):
                (unpacked / writable).mkdir(exist_ok=True)
            unpacked.rename(home)
    return home
