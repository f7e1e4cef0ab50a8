"""A local model that reads a query and a document together, and scores the pair."""

from collections.abc import Sequence
from pathlib import Path

from es_rerank.errors import Problem
from es_rerank.models.gpu import quickest
from es_rerank.models.kinds import CrossEncoder, Pair
from es_rerank.models.runtime import MAX_CHARS_PER_TOKEN, Runtime, Tokens, loading


class LocalCrossEncoder(CrossEncoder):
    def __init__(self, name: str, cache: Path, device: str = "cpu") -> None:
        with loading(name):
            self._runtime = Runtime(name, cache)
            if not self._runtime.recipe.is_classifier:
                raise Problem(f"The model {name!r} is not a cross-encoder.")
            self._runtime.tokenizer.enable_truncation(self._runtime.recipe.max_tokens)
            self._quickest = quickest(name, self._runtime, device)
            self.batch_tokens, self.lanes = self._quickest.batch_tokens, self._quickest.lanes
            self.score([("ready", "ready")])

    def can_read(self, query: str, documents: Sequence[str]) -> bool:
        return self._runtime.vocabulary.can_read(query, documents)

    def score(self, pairs: Sequence[Pair]) -> list[float]:
        longest = self._runtime.recipe.max_tokens * MAX_CHARS_PER_TOKEN
        cut = [(query, document[:longest]) for query, document in pairs]
        encoded = self._runtime.tokenizer.encode_batch_fast(cut)
        outputs = self._quickest.run([Tokens(pair.ids, pair.type_ids) for pair in encoded])
        return [
            float(logits[-1] - logits[0] if len(logits) > 1 else logits[0])
            for logits in (output.ravel() for output in outputs)
        ]
