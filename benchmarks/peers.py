"""The peers of `benchmarks.models`. This file runs in their environments, not in es_rerank's.

`python peers.py NAME KIND MODEL MAX_TOKENS SCRATCH` reads a batch size and a list of calls on
each line, and answers with the seconds that they took and their outputs.
"""

import asyncio
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

Run = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Model:
    is_embedder: bool
    name: str
    max_tokens: int
    scratch: Path

    def load(self, folder: Path | None = None, **options: Any) -> Any:
        import sentence_transformers as library

        kind = library.SentenceTransformer if self.is_embedder else library.CrossEncoder
        return kind(str(folder or self.name), device="cpu", **options)

    def exported(self) -> Path:
        if not (folder := self.scratch / "exported").exists():
            self.load(backend="onnx").save_pretrained(str(folder))
        return folder

    def runner(self, loaded: Any, batch_size: int) -> Run:
        return partial(loaded.encode if self.is_embedder else loaded.predict, batch_size=batch_size)


def torch_float32(model: Model, batch_size: int) -> Run:
    return model.runner(model.load(), batch_size)


def torch_bfloat16(model: Model, batch_size: int) -> Run:
    return model.runner(model.load(model_kwargs={"torch_dtype": "bfloat16"}), batch_size)


def onnx_optimised(model: Model, batch_size: int) -> Run:
    from sentence_transformers import export_optimized_onnx_model as optimise

    return model.runner(_converted(model, optimise, "O3"), batch_size)


def onnx_int8(model: Model, batch_size: int) -> Run:
    from sentence_transformers import export_dynamic_quantized_onnx_model as quantise

    return model.runner(_converted(model, quantise, "avx512_vnni"), batch_size)


def _converted(model: Model, convert: Any, recipe: str) -> Any:
    folder, file = model.exported(), f"onnx/model_{recipe}.onnx"
    if not (folder / file).exists():
        plain = model.load(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
        convert(plain, recipe, str(folder), file_suffix=recipe)
    return model.load(folder, backend="onnx", model_kwargs={"file_name": file})


def openvino(model: Model, batch_size: int, is_int8: bool = False) -> Run:
    """It computes in bfloat16 where the CPU can. For int8, it is calibrated as the library does.

    The graph is made from the ONNX export, as OpenVINO's own needs an older torch.
    """
    import nncf
    import openvino as runtime
    from transformers import AutoTokenizer

    folder, file = model.exported(), f"openvino/openvino_model{'_int8' * is_int8}.xml"
    if not (folder / file).exists():
        graph = runtime.convert_model(folder / "onnx/model.onnx")
        if is_int8:
            tokenise = partial(AutoTokenizer.from_pretrained(folder), return_tensors="np")
            samples = nncf.Dataset([dict(tokenise(text)) for text in _sentences()])
            graph = nncf.quantize(graph, samples, model_type=nncf.ModelType.TRANSFORMER)
        runtime.save_model(graph, folder / file, compress_to_fp16=False)
    loaded = model.load(folder, backend="openvino", model_kwargs={"file_name": file})
    return model.runner(loaded, batch_size)


def _sentences() -> list[str]:
    from pydoc_data.topics import topics

    return [text[:800] for text in topics.values()]


def fastembed(model: Model, batch_size: int) -> Run:
    from fastembed import TextEmbedding
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    folder = model.exported()
    if model.is_embedder:
        (folder / "model.onnx").write_bytes((folder / "onnx/model.onnx").read_bytes())
        loaded = TextEmbedding(model.name, specific_model_path=str(folder))
    else:
        loaded = TextCrossEncoder("Xenova/ms-marco-MiniLM-L-6-v2", specific_model_path=str(folder))
    run = loaded.embed if model.is_embedder else loaded.rerank_pairs
    list(run(["ready"] if model.is_embedder else [("ready", "ready")]))
    loaded.model.tokenizer.enable_truncation(model.max_tokens)
    return lambda inputs: list(run(inputs, batch_size=batch_size))


def infinity(model: Model, batch_size: int, engine: str = "torch") -> Run:
    from infinity_emb import AsyncEmbeddingEngine, EngineArgs

    source: str | Path = model.name
    if engine == "optimum":
        # It wants a folder with one graph, which it optimises itself.
        others = shutil.ignore_patterns("onnx", "openvino", "model.onnx")
        source = model.scratch / f"infinity-{batch_size}"
        shutil.copytree(model.exported(), source, ignore=others, dirs_exist_ok=True)
        shutil.copy(model.exported() / "onnx/model.onnx", source)
        os.chdir(source)  # It cannot find the graph by an absolute path.
        source = "."
    arguments = EngineArgs(
        model_name_or_path=str(source),
        batch_size=batch_size,
        engine=engine,
        device="cpu",
        bettertransformer=False,
        model_warmup=False,
    )
    server, loop = AsyncEmbeddingEngine.from_args(arguments), asyncio.new_event_loop()
    loop.run_until_complete(server.astart())

    def run(inputs: list[Any]) -> Any:
        if model.is_embedder:
            return loop.run_until_complete(server.embed(inputs))[0]
        scoring = server.rerank(query=inputs[0][0], docs=[d for _, d in inputs], raw_scores=True)
        scored = sorted(loop.run_until_complete(scoring)[0], key=lambda each: each.index)
        return [each.relevance_score for each in scored]

    return run


PEERS: dict[str, Callable[[Model, int], Run]] = {
    "sentence-transformers": torch_float32,
    "sentence-transformers, bfloat16": torch_bfloat16,
    "sentence-transformers, ONNX O3": onnx_optimised,
    "sentence-transformers, ONNX int8": onnx_int8,
    "sentence-transformers, OpenVINO": openvino,
    "sentence-transformers, OpenVINO int8": partial(openvino, is_int8=True),
    "fastembed": fastembed,
    "Infinity": infinity,
    "Infinity, ONNX": partial(infinity, engine="optimum"),
}


def main() -> None:
    name, kind, source, max_tokens, scratch = sys.argv[1:]
    model = Model(kind == "embedder", source, int(max_tokens), Path(scratch))
    # The libraries print their progress.
    answers, sys.stdout = sys.stdout, sys.stderr
    runs: dict[int, Run] = {}
    for line in sys.stdin:
        batch_size, calls = json.loads(line)
        calls = [[tuple(each) if isinstance(each, list) else each for each in c] for c in calls]
        if batch_size not in runs:
            runs[batch_size] = PEERS[name](model, batch_size)
            runs[batch_size](calls[0][:8])
        start = time.perf_counter()
        outputs = [output for call in calls for output in runs[batch_size](call)]
        seconds = time.perf_counter() - start
        listed = [getattr(output, "tolist", lambda o=output: o)() for output in outputs]
        print(json.dumps([seconds, listed]), file=answers, flush=True)
    os._exit(0)  # Infinity's threads would keep the process alive.


if __name__ == "__main__":
    main()
