"""The stages of a pipeline. Each is a table in TOML, and its fields are its settings."""

from es_rerank.pipeline.stages.cascade import AnyStage
from es_rerank.pipeline.stages.stage import Need, Stage

__all__ = ["AnyStage", "Need", "Stage"]
