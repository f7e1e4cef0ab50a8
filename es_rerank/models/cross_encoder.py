"""A model that reads a query and a document together, and scores the pair."""

from pathlib import Path

from es_rerank.errors import Problem
from es_rerank.models.runtime import MAX_CHARS_PER_TOKEN, Runtime, loading


class CrossEncoder:
    def __init__(self, name: str, cache: Path) -> None:
        with loading(name):
            self._runtime = Runtime(name, cache)
            if not self._runtime.recipe.is_classifier:
                raise Problem(f"The model {name!r} is not a cross-encoder.")
            self.vocabulary = self._runtime.vocabulary
            self._runtime.tokenizer.enable_truncation(self._runtime.recipe.max_tokens)
            self.score("ready", "ready")

    def score(self, query: str, document: str) -> float:
        """The logit of relevance."""
        longest = self._runtime.recipe.max_tokens * MAX_CHARS_PER_TOKEN
        pair = self._runtime.tokenizer.encode(query, document[:longest])
        logits = self._runtime.run(pair.ids, pair.type_ids).ravel()
        return float(logits[-1] - logits[0] if len(logits) > 1 else logits[0])
