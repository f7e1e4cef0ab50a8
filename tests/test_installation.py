"""Installed as a user would install it: away from the checkout, and with no extras."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docs import ROOT, code_blocks
from tests.support.front import in_front_of
from tests.support.http import Client
from tests.support.processes import environment, serving, started

PACKAGED = ("es_rerank", "mappings", "pyproject.toml", "README.md", ".gitignore")


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def command(request, venv, tmp_path_factory):
    def call(*arguments):
        subprocess.run(arguments, cwd=folder, check=True)

    folder, pip = tmp_path_factory.mktemp(request.param), venv / "bin" / "pip"
    if request.param == "wheel":
        call(pip, "wheel", "--quiet", "--no-deps", ROOT)
        [source] = folder.glob("*.whl")
    elif shutil.which("git"):
        call("cp", "-R", *(ROOT / name for name in PACKAGED), ".")
        call("git", "init", "--quiet")
        call("git", "add", ".")
        call(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "commit",
            "-qm",
            "All",
        )
        source = f"git+{folder.as_uri()}"
    else:
        pytest.skip("needs git")
    call(pip, "uninstall", "--quiet", "--yes", "es_rerank")
    call(pip, "install", "--quiet", "--no-compile", source)
    return [venv / "bin" / "es-rerank"]


def test_it_prepares_the_default_model_and_serves(command, tmp_path):
    with in_front_of(None) as front, serving(front.url, tmp_path, command=command) as proxy:
        assert proxy.get("/_rerank/health").status == 200


def test_the_demo_compares_serves_and_cleans_up(command, new_cache, tmp_path):
    ready = r"Serving on (\S+) \(OpenSearch itself is on (\S+)\)\. Try:\s+(curl .*)"
    nodes_before = set(Path("/tmp").glob("es-rerank-node-*"))
    env = environment(new_cache(), TMPDIR="/tmp")
    with started([*command, "demo", "--port", "0"], ready, env, tmp_path) as (process, log, found):
        proxy, engine, suggested = found.groups()
        assert len(re.findall(r"Before: .* After: (?s:.*?)X-Rerank: applied", log.read_text())) == 3
        examples = [suggested, *code_blocks("sh", starting="curl")]
        assert Client(proxy).get("/docstrings/_search?q=zip+file").outcome.startswith("applied")
        for example in examples if shutil.which("curl") else ():
            output = subprocess.check_output(
                example.replace("http://localhost:9280", proxy), shell=True, text=True
            )
            assert "X-Rerank: applied" in output
        [node] = set(Path("/tmp").glob("es-rerank-node-*")) - nodes_before

        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert "Traceback" not in log.read_text()
    assert not node.exists()
    with pytest.raises(ConnectionError):
        Client(engine).get("/")
