"""A drop-in proxy that reranks Elasticsearch and OpenSearch results."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from es_rerank.errors import Problem

# Both libraries read these once, on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Texts are tokenised one at a time, on threads that are already parallel.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

if TYPE_CHECKING:
    from es_rerank.library import Ranked, Reranked, TextReranker, rerank

__all__ = ["Problem", "Ranked", "Reranked", "TextReranker", "rerank"]


def __getattr__(name: str) -> Any:
    """The library is imported at first use, so that the command can set numpy up beforehand."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module("es_rerank.library"), name)
