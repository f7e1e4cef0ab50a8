"""Turning a published model into an int8 graph in the cache, once.

A prepared model is a folder of its own, so later starts need no network.
"""

import hashlib
import logging
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import msgspec
from filelock import FileLock

from es_rerank.errors import Problem
from es_rerank.models.source import ModelSource

FORMAT_VERSION = 1
GRAPH, TOKENIZER, RECIPE, DIGEST = "model.onnx", "tokenizer.json", "recipe.json", "sha256"

log = logging.getLogger(__name__)


def prepare(name: str, cache: Path) -> Path:
    """The folder of the prepared model."""
    folder = cache / f"{Path(name).name}-v{FORMAT_VERSION}-{_identity(name)}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        # Workers that start together wait for the first of them.
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                _prepare(name, folder)
    return folder


def _prepare(name: str, folder: Path) -> None:
    source = ModelSource(name)
    if not source.json("config.json"):
        raise Problem(f"The model {name!r} has no config.json.")
    log.info("Preparing the model %s. This is done once.", name)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="preparing-") as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        (draft / RECIPE).write_bytes(msgspec.json.encode(source.recipe()))
        _write_graph(source, draft / GRAPH, Path(scratch))
        shutil.copyfile(source.file(TOKENIZER) or Path(scratch, TOKENIZER), draft / TOKENIZER)
        digest = hashlib.sha256()
        for part in (GRAPH, TOKENIZER):
            digest.update((draft / part).read_bytes())
        (draft / DIGEST).write_text(digest.hexdigest())
        draft.rename(folder)


def _identity(name: str) -> str:
    """A name stays at the revision first fetched. A folder is read again when it changes."""
    files = sorted(path for path in Path(name).resolve().rglob("*") if path.is_file())
    state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((name, state)).encode()).hexdigest()[:12]


def _write_graph(source: ModelSource, target: Path, scratch: Path) -> None:
    # Slow to import, and not needed by a start that finds its model prepared.
    import onnx
    from safetensors.numpy import load_file

    from es_rerank.models.bert import build_bert, is_plain_bert

    config, classifier = source.json("config.json"), source.recipe().is_classifier
    has_tokenizer = source.file(TOKENIZER) is not None
    if has_tokenizer and is_plain_bert(config) and (weights := source.file("model.safetensors")):
        onnx.save(build_bert(config, load_file(weights), classifier), target)
    elif has_tokenizer and (graph := source.file("onnx/model.onnx") or source.file("model.onnx")):
        _quantise(graph, target)
    elif classifier:
        raise Problem(f"The cross-encoder {source.name!r} is not a BERT and has no ONNX file.")
    else:
        _quantise(_export(source.name, scratch / GRAPH), target)


def _export(name: str, target: Path) -> Path:
    if not find_spec("sentence_transformers"):
        raise Problem(
            f"The model {name!r} is not in a form that runs as it is. "
            "Install es_rerank's `models` extra, which can export it."
        )
    command = [sys.executable, "-m", "es_rerank.models.export", name, str(target)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise Problem(f"The model {name!r} could not be exported to ONNX: {cause}")
    return target


def _quantise(graph: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(graph)
    # The quantiser transposes some weights, and then trips over their recorded shapes.
    del model.graph.value_info[:]
    quantize_dynamic(
        model, target, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )
