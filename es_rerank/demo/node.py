"""A throwaway search node on loopback, with neither Docker nor Java installed."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import rattler

from es_rerank.errors import Problem

OPENSEARCH_VERSION = "3.5.0"

_START_SECONDS = 240
_NOBODY = 65534
_SETTINGS = {
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    "http.port": "0",
    "transport.port": "0",
    "node.portsfile": "true",
    "cluster.routing.allocation.disk.threshold_enabled": "false",
}


@dataclass(frozen=True, slots=True)
class Distribution:
    program: str
    """The launcher in bin/, opensearch or elasticsearch."""
    variable_prefix: str
    home: Path
    java_home: Path


def engines_folder() -> Path:
    # Engines refuse to run as root, and the user that root runs them as cannot enter root's home.
    find = platformdirs.site_cache_path if os.geteuid() == 0 else platformdirs.user_cache_path
    return find("es_rerank") / "engines"


async def install_opensearch() -> Distribution:
    """OpenSearch and a JDK from conda-forge, fetched once."""
    prefix = engines_folder() / f"opensearch-{OPENSEARCH_VERSION}"
    home, finished = prefix / "libexec" / "opensearch", prefix / "installed"
    if not finished.exists():
        try:
            packages = await rattler.solve(
                ["conda-forge"],
                [f"opensearch =={OPENSEARCH_VERSION}", "openjdk 25.*"],
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(packages, prefix, show_progress=False)
        except Exception as error:  # rattler's errors share no base class.
            raise Problem(f"Cannot install OpenSearch from conda-forge: {error}") from None
        for required in ("plugins", "extensions"):
            (home / required).mkdir(exist_ok=True)
        finished.touch()
    return Distribution("opensearch", "OPENSEARCH", home, prefix / "lib" / "jvm")


@asynccontextmanager
async def running_node(
    distribution: Distribution, settings: dict[str, str] | None = None, heap: str = "1g"
) -> AsyncIterator[str]:
    """Yields the node's URL. Afterwards the node and its data are gone."""
    with tempfile.TemporaryDirectory(prefix="es-rerank-node-") as scratch:
        folder = Path(scratch)
        process = _launch(distribution, folder, _SETTINGS | (settings or {}), heap)
        try:
            yield f"http://{await _address(process, folder)}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _launch(
    distribution: Distribution, folder: Path, settings: dict[str, str], heap: str
) -> subprocess.Popen[bytes]:
    config = shutil.copytree(distribution.home / "config", folder / "config")
    # The stock options write logs into the installation, which nodes share.
    options = (config / "jvm.options").read_text().splitlines()
    (config / "jvm.options").write_text("\n".join(o for o in options if "-Xlog" not in o))
    settings |= {"path.data": str(folder / "data"), "path.logs": str(folder / "logs")}
    variables = {
        "JAVA_HOME": distribution.java_home,
        "JAVA_OPTS": f"-Xms{heap} -Xmx{heap}",
        "PATH_CONF": config,
        "TMPDIR": folder / "tmp",
    }
    (folder / "tmp").mkdir()
    identity: dict[str, Any] = {}
    if os.geteuid() == 0:
        identity = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        for path in (folder, *folder.rglob("*")):
            os.chown(path, _NOBODY, _NOBODY)
    with (folder / "output").open("wb") as output:
        return subprocess.Popen(
            [distribution.home / "bin" / distribution.program]
            + [f"-E{name}={value}" for name, value in settings.items()],
            env=os.environ
            | {f"{distribution.variable_prefix}_{k}": str(v) for k, v in variables.items()},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **identity,
        )


async def _address(process: subprocess.Popen[bytes], folder: Path) -> str:
    """The node writes the port that it took to a file, once it listens."""
    ports = folder / "logs" / "http.ports"
    for _ in range(_START_SECONDS * 5):
        if ports.exists():
            return ports.read_text().split()[0]
        if process.poll() is not None:
            break
        await asyncio.sleep(0.2)
    last_words = "\n".join((folder / "output").read_text(errors="replace").splitlines()[-15:])
    raise Problem(f"The search node did not start. Its last output:\n{last_words}")
