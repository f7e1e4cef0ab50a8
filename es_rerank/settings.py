"""Settings: defaults, then one TOML file, then `ES_RERANK_*` variables, then flags."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec
import platformdirs
from yarl import URL

from es_rerank.errors import Problem
from es_rerank.feedback.experiments import Experiment, Interleave, Tune
from es_rerank.logs import LogFormat
from es_rerank.models.kinds import MAX_CHUNKS
from es_rerank.models.remote import EmbeddingApi, RerankApi
from es_rerank.models.source import Pooling
from es_rerank.pipeline.parameters import with_parameter
from es_rerank.pipeline.pipelines import Pipeline
from es_rerank.pipeline.presets import BUILT_IN, CROSS_ENCODER_ALONE, EMBEDDER_ALONE
from es_rerank.protocol.options import DeadlineMs, WindowSize
from es_rerank.protocol.paths import covers
from es_rerank.protocol.search import OptIn
from es_rerank.protocol.values import FieldName

T = TypeVar("T")

ENV_PREFIX = "ES_RERANK_"

Positive = Annotated[int, msgspec.Meta(ge=1)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
HttpUrl = Annotated[str, msgspec.Meta(pattern=r"^https?://[^/\s]+\S*\Z")]
# Each is sent in a header.
Key = Annotated[str, msgspec.Meta(pattern=r"^[ -~]+\Z")]
Token = Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
# A pipeline's name is sent in a header.
PipelineName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_.-]+\Z")]


RELOADABLE = frozenset(
    """access_log admin_token also_rerank deadline_ms drain_seconds embed_writes experiments
    indices max_body_mb pipeline pipelines rerank_key tls_cert tls_key upstream upstream_ca
    upstream_cert upstream_key upstream_timeout_ms window""".split()
)
_NEEDED_BY = {
    "tls_key": "tls_cert",
    "tls_client_ca": "tls_cert",
    "upstream_key": "upstream_cert",
    "experiments": "log_events",
}


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # A container sees all of its host's cores, whatever its quota.
    return min(cores or 1, 8)


class IndexSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fields: tuple[FieldName, ...] = ()
    pipeline: str | None = None


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    upstream: str | tuple[str, ...] = ""
    upstream_ca: Text | None = None
    upstream_cert: Text | None = None
    upstream_key: Text | None = None
    upstream_timeout_ms: Positive = 30_000

    host: Text = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 9280
    workers: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    tls_cert: Text | None = None
    tls_key: Text | None = None
    tls_client_ca: Text | None = None
    admin_token: Token | None = None
    rerank_key: Token | None = None
    max_body_mb: Positive = 32
    drain_seconds: Seconds = 0
    log_format: LogFormat = "auto"
    access_log: bool = False

    pipeline: str = "default"
    window: WindowSize = 100
    deadline_ms: DeadlineMs = 200
    also_rerank: tuple[OptIn, ...] = ()

    model: Text = "sentence-transformers/all-MiniLM-L6-v2"
    query_prompt: str | None = None
    document_prompt: str | None = None
    pooling: Pooling | None = None
    max_chunks: Annotated[int, msgspec.Meta(ge=1, le=64)] = MAX_CHUNKS
    multilingual_model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    cross_encoder: Text = "cross-encoder/ms-marco-MiniLM-L6-v2"
    multilingual_cross_encoder: str = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
    threads: Positive = msgspec.field(default_factory=_usable_cores)
    device: Text = "auto"
    model_url: HttpUrl | None = None
    model_api: EmbeddingApi = "tei"
    model_key: Key | None = None
    cross_encoder_url: HttpUrl | None = None
    cross_encoder_api: RerankApi = "tei"
    cross_encoder_key: Key | None = None

    picture_model: Text = "facebook/dinov2-small"
    picture_folder: Text | None = None
    # With the slash, a prefix cannot be the start of another host's name.
    picture_urls: tuple[
        Annotated[str, msgspec.Meta(pattern=r"^https?://[^/\s]+/(\S*/)?\Z")], ...
    ] = ()

    cache_dir: Text = msgspec.field(
        default_factory=lambda: platformdirs.user_cache_dir("es_rerank")
    )
    redis: Text | None = None
    store_max_mb: Positive = 10_000
    memory_max_mb: Annotated[int, msgspec.Meta(ge=0)] = 128
    cache_seconds: Seconds = 600
    embed_writes: bool = False

    log_events: bool = False
    events_prefix: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][a-z0-9_.-]*\Z")] = "ubi"
    events_authorization: Key | None = None
    events_origins: tuple[str, ...] = ()

    indices: dict[str, IndexSettings] = {}
    experiments: dict[PipelineName, Experiment] = {}
    pipelines: dict[PipelineName, Pipeline] = {}

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir).expanduser()

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb * 2**20

    def pipeline_named(self, name: str) -> Pipeline:
        known = BUILT_IN | self.pipelines
        if name not in known:
            raise Problem(f"There is no pipeline {name!r}. Choose from: {', '.join(known)}")
        return known[name]

    def scorer_named(self, name: str) -> tuple[str, Pipeline]:
        """A pipeline, or one of the configured models on its own; and what to call it."""
        if name not in BUILT_IN | self.pipelines:
            for label, model, alone in (
                ("cross_encoder", self.cross_encoder, CROSS_ENCODER_ALONE),
                ("model", self.model, EMBEDDER_ALONE),
            ):
                if name in (label, model, model.rpartition("/")[2]):
                    return label, alone
        return name, self.pipeline_named(name)

    def window_of(self, pipeline: Pipeline) -> int:
        return pipeline.window or self.window

    @property
    def standing_pipelines(self) -> list[str]:
        """Those that searches get without asking."""
        return [
            self.pipeline,
            *(s.pipeline for s in self.indices.values() if s.pipeline is not None),
            *(name for experiment in self.experiments.values() for name in experiment.pipelines),
        ]

    def for_index(self, expression: str) -> IndexSettings:
        sections = (each for pattern, each in self.indices.items() if covers(pattern, expression))
        return next(sections, IndexSettings())

    def upstream_urls(self) -> list[URL]:
        """One for each node. Commands take their credentials from the first."""
        if not self.upstream:
            raise Problem("Say where the engine is: --upstream http://localhost:9200")
        listed = self.upstream if isinstance(self.upstream, str) else ",".join(self.upstream)
        # A password may hold a comma too.
        return [_node_url(each) for each in re.split(r"\s*,\s*(?=https?://)", listed.strip())]

    def succeeded_by(self, newer: Self) -> Self:
        """The newer settings, if a running proxy can change over to them."""
        changed = {n for n in self.__struct_fields__ if getattr(self, n) != getattr(newer, n)}
        fixed = changed - RELOADABLE
        if bool(self.tls_cert) != bool(newer.tls_cert):
            fixed.add("tls_cert")
        if fixed:
            raise Problem(f"It takes a restart to change {', '.join(sorted(fixed))}.")
        return newer


def _node_url(text: str) -> URL:
    try:
        url = URL(text)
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
        value = (
            text.replace(",", " ").split()
            if key in ("also_rerank", "events_origins", "picture_urls")
            else text
        )
        values[key] = getattr(_convert({key: value}, Settings, variable, strict=False), key)
    for key, flag in flags.items():
        if flag is not None:
            values[key] = getattr(_convert({key: flag}, Settings, f"the option {key}"), key)

    settings = _convert(values, Settings, "the settings")
    for name in settings.standing_pipelines:
        settings.pipeline_named(name)
    for name, experiment in settings.experiments.items():
        _check_experiment(settings, name, experiment)
    for name, needed in _NEEDED_BY.items():
        if getattr(settings, name) and not getattr(settings, needed):
            raise Problem(f"The setting `{name}` is of no use without `{needed}`.")
    return settings


def _check_experiment(settings: Settings, name: str, experiment: Experiment) -> None:
    pipelines = [settings.pipeline_named(each) for each in experiment.pipelines]
    try:
        if isinstance(experiment, Tune):
            for value in (*experiment.bounds, experiment.start + experiment.step):
                with_parameter(pipelines[0], experiment.parameter, min(value, experiment.bounds[1]))
        if isinstance(experiment, Interleave) and not pipelines[1].stages:
            raise Problem("To interleave with the engine's order, put that first.")
    except Problem as problem:
        raise Problem(f"Bad setting in [experiments.{name}]: {problem}") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Problem(f"Cannot read {path} as UTF-8 TOML: {error}") from None
    # One section at a time first: msgspec's messages leave out the keys of a table.
    tables: dict[str, Any] = {
        "indices": IndexSettings,
        "pipelines": Pipeline,
        "experiments": Experiment,
    }
    for table, kind in tables.items():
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
