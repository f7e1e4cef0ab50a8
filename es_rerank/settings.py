"""Settings: defaults, then one TOML file, then `ES_RERANK_*` variables, then flags."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import platformdirs
from yarl import URL

from es_rerank.errors import Problem
from es_rerank.pipeline.pipelines import BUILT_IN, Pipeline
from es_rerank.protocol.options import DeadlineMs, WindowSize
from es_rerank.protocol.paths import index_names, matches
from es_rerank.protocol.search import OptIn

T = TypeVar("T")

ENV_PREFIX = "ES_RERANK_"

Positive = Annotated[int, msgspec.Meta(ge=1)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
FieldName = Annotated[str, msgspec.Meta(pattern=r"^[^*]+$")]
# A pipeline's name is sent in a header.
PipelineName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_.-]+\Z")]


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees all of its host's cores, whatever its quota.
    return min(cores or 1, 8)


class IndexSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fields: tuple[FieldName, ...] = ()
    pipeline: str | None = None


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    upstream: str = ""
    upstream_ca: Text | None = None
    host: Text = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 9280
    pipeline: str = "default"
    window: WindowSize = 100
    deadline_ms: DeadlineMs = 200
    also_rerank: tuple[OptIn, ...] = ()
    model: Text = "sentence-transformers/all-MiniLM-L6-v2"
    query_prompt: str | None = None
    document_prompt: str | None = None
    threads: Positive = msgspec.field(default_factory=_usable_cores)
    cache_dir: Text = msgspec.field(
        default_factory=lambda: platformdirs.user_cache_dir("es_rerank")
    )
    store_max_mb: Positive = 10_000
    indices: dict[str, IndexSettings] = {}
    pipelines: dict[PipelineName, Pipeline] = {}

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir).expanduser()

    @property
    def all_pipelines(self) -> dict[str, Pipeline]:
        return BUILT_IN | self.pipelines

    def for_index(self, expression: str) -> IndexSettings:
        """The first section whose pattern covers every name that the search asks for."""
        names = index_names(expression or "_all")
        for pattern, section in self.indices.items():
            if all(matches(pattern, name) for name in names):
                return section
        return IndexSettings()

    def upstream_url(self) -> URL:
        if not self.upstream:
            raise Problem("Say where the engine is: --upstream http://localhost:9200")
        try:
            url = URL(self.upstream)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
            # The value is not repeated, as it may hold a password.
            raise Problem("The setting `upstream` must be a URL such as http://localhost:9200")
        return url


def load_settings(config: Path | None, environment: Mapping[str, str], **flags: Any) -> Settings:
    variables = {k: v for k, v in environment.items() if k.startswith(ENV_PREFIX)}
    named = variables.pop(f"{ENV_PREFIX}CONFIG", None)
    config = config or (Path(named) if named else None)
    values = _read_file(config) if config else {}
    for variable, text in variables.items():
        key = variable.removeprefix(ENV_PREFIX).lower()
        value = text.replace(",", " ").split() if key == "also_rerank" else text
        values[key] = getattr(_convert({key: value}, Settings, variable, strict=False), key)
    for key, flag in flags.items():
        if flag is not None:
            values[key] = getattr(_convert({key: flag}, Settings, f"--{key}"), key)

    settings = _convert(values, Settings, "the settings")
    for name in (settings.pipeline, *(section.pipeline for section in settings.indices.values())):
        if name is not None and name not in settings.all_pipelines:
            known = ", ".join(settings.all_pipelines)
            raise Problem(f"The settings name the pipeline {name!r}, which is not one of: {known}")
    return settings


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Problem(f"Cannot read {path} as UTF-8 TOML: {error}") from None
    # One section at a time first: msgspec's messages leave out the keys of a table.
    for table, kind in (("indices", IndexSettings), ("pipelines", Pipeline)):
        if isinstance(sections := values.get(table), dict):
            for name, section in sections.items():
                _convert(section, kind, f"{path}, [{table}.{name}]")
    _convert(values, Settings, str(path))
    return values


def _convert(value: object, kind: type[T], source: str, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise Problem(f"Bad setting in {source}: {str(error).replace('`$.', '`')}") from None
