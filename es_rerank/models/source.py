"""A model as its authors publish it: a Hugging Face repository or a folder."""

import json
import logging
import re
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from es_rerank.errors import Problem

Pooling = Literal["mean", "cls", "max", "lasttoken"]

_LEGACY_POOLING_FLAGS = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean",  # The same direction, so the same cosines.
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_weightedmean_tokens": "weightedmean",
}


class Recipe(msgspec.Struct, frozen=True):
    """How a model expects to be used."""

    pooling: Pooling
    max_tokens: int
    query_prompt: str
    document_prompt: str
    pools_prompt: bool
    lowercase: bool
    is_classifier: bool


class ModelSource:
    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = self._fetch("*.json")

    def file(self, relative: str) -> Path | None:
        """Downloads the file if need be. Weights are large, so only those in use are fetched."""
        if not (self._folder / relative).is_file():
            self._folder = self._fetch(f"{relative}*")
        return path if (path := self._folder / relative).is_file() else None

    def json(self, relative: str) -> Any:
        path = self._folder / relative
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def recipe(self) -> Recipe:
        modules = {m["type"].rpartition(".")[2]: m["path"] for m in self.json("modules.json")}
        if extra := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise Problem(
                f"The model {self.name!r} has a {min(extra)} module, which cannot run here."
            )
        pooling = self.json(f"{modules.get('Pooling', '1_Pooling')}/config.json")
        # These families publish their pooling and prompts only in prose.
        family = re.split("[^a-z0-9]+", Path(self.name).name.lower())
        modes = [mode for flag, mode in _LEGACY_POOLING_FLAGS.items() if pooling.get(flag)]
        mode = (
            pooling.get("pooling_mode")
            or "+".join(modes)
            or ("cls" if "simcse" in family else "mean")
        )
        if mode not in get_args(Pooling):
            raise Problem(f"The model {self.name!r} uses {mode} pooling, which cannot run here.")
        transformer = self.json("sentence_bert_config.json")
        config = self.json("config.json")
        longest = min(
            self.json("tokenizer_config.json").get("model_max_length", 512),
            config.get("max_position_embeddings", 512),
        )
        prompts = self.json("config_sentence_transformers.json").get("prompts") or {}
        if "e5" in family and not any(prompts.values()):
            prompts = {"query": "query: ", "document": "passage: "}
        recipe = {
            "pooling": mode,
            "max_tokens": transformer.get("max_seq_length") or int(longest),
            "query_prompt": prompts.get("query") or "",
            "document_prompt": prompts.get("document") or prompts.get("passage") or "",
            "pools_prompt": pooling.get("include_prompt", True),
            "lowercase": transformer.get("do_lower_case", False),
            "is_classifier": "ForSequenceClassification" in str(config.get("architectures")),
        }
        return msgspec.convert(recipe, Recipe)

    def _fetch(self, pattern: str) -> Path:
        if Path(self.name).is_dir():
            return Path(self.name)
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            return Path(snapshot_download(self.name, allow_patterns=pattern))
        except Exception as error:  # The hub's client lets its HTTP library's errors through.
            cause = str(error).strip().partition("\n")[0]
            raise Problem(
                f"The model {self.name!r} is not a folder, and could not be downloaded from "
                f"Hugging Face: {cause}"
            ) from None
