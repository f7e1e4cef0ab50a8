"""Environments for programs that need other versions of libraries than es_rerank has."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import platformdirs

INFINITY = ("infinity-emb[server,torch,optimum]==0.0.78",)
# Without these versions to go by, pip searches for minutes.
SENTENCE_TRANSFORMERS = (
    *("sentence-transformers==5.7.0", "transformers==4.57.6", "huggingface-hub==0.36.2"),
    *("optimum==2.1.0", "optimum-onnx==0.1.0", "optimum-intel==1.27.0", "openvino==2026.4.1"),
    *("nncf", "fastembed==0.10.1"),
)

# Infinity and OpenVINO would report to their makers.
QUIET = {"CI": "true", "DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}


def environment_with(requirements: tuple[str, ...]) -> Path:
    """Its bin folder. It is made once, and borrows from this one whatever fits, such as torch."""
    identity = hashlib.sha256(repr((requirements, sys.prefix)).encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("es_rerank-peers") / identity
    if not (folder / "installed").exists():
        venv.create(folder, clear=True, with_pip=True)
        [packages] = folder.glob("lib/python*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        install = [str(folder / "bin" / "pip"), "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*install, *requirements], check=True, env=os.environ | QUIET)
        (folder / "installed").touch()
    return folder / "bin"
