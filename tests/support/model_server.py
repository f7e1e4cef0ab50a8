"""The real local models behind each model API, with faults to order."""

import json
import math
import time
from contextlib import contextmanager

from es_rerank.models.cross_encoder import LocalCrossEncoder
from es_rerank.models.embedder import LocalEmbedder
from es_rerank.settings import Settings
from tests.support.front import answer, in_front_of

FAULTS = ("429", "500", "garbage", "too_few", "nan", "hang_up", "slow")
_TEI_BATCH = 32


@contextmanager
def model_server(slow_seconds=3):
    """Yields a front. Its `faults` maps a path to one of FAULTS."""
    settings = Settings()
    embedder = LocalEmbedder(settings.model, settings.cache / "models", max_chunks=1)
    scorer = LocalCrossEncoder(settings.cross_encoder, settings.cache / "models")

    def respond(request, handler):
        asked, fault = json.loads(request.body), front.faults.get(request.path)
        texts = next(
            asked[key] for key in ("inputs", "input", "texts", "documents") if key in asked
        )
        if len(texts) > _TEI_BATCH:
            return answer(handler, 413)
        if fault in ("429", "500"):
            return answer(handler, int(fault), json.dumps({"error": texts}).encode())
        if fault == "garbage":
            return answer(handler, 200, b"<html>" + request.body)
        if fault in ("hang_up", "slow"):
            time.sleep(slow_seconds * (fault == "slow"))
            handler.close_connection = True
            return True
        if "rerank" in request.path:
            results = scorer.score([(asked["query"], text) for text in texts])
        else:
            results = [each.pooled.tolist() for each in embedder.embed_documents(texts)]
        if fault == "nan":
            results[0] = math.nan if "rerank" in request.path else [math.nan] * len(results[0])
        results = results[:-1] if fault == "too_few" else results
        return answer(handler, 200, json.dumps(_SHAPES[request.path](results)).encode())

    with in_front_of(None) as front:
        front.faults, front.fault = {}, respond
        yield front


def _best_first(scores):
    return sorted(enumerate(scores), key=lambda each: -each[1])


_SHAPES = {
    "/embed": lambda vectors: vectors,
    "/v2/embed": lambda vectors: {"embeddings": {"float": vectors}},
    "/v1/embeddings": lambda vectors: {
        "data": [{"index": at, "embedding": each} for at, each in enumerate(vectors)][::-1]
    },
    "/rerank": lambda logits: [{"index": at, "score": each} for at, each in _best_first(logits)],
    "/v2/rerank": lambda logits: {
        "results": [
            {"index": at, "relevance_score": 1 / (1 + math.exp(-each))}
            for at, each in _best_first(logits)
        ]
    },
}
