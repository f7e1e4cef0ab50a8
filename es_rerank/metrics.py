"""What the proxy counts, for Prometheus. No label holds anything that a caller wrote.

Workers find a shared folder in PROMETHEUS_MULTIPROC_DIR, and each of them reports for all.
"""

import os
from functools import cache

import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
CONTENT_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)

# Not the default registry, which belongs to a program that uses the library.
_registry = prometheus.CollectorRegistry()


def _counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
    return prometheus.Counter(name, meaning, labels, namespace="es_rerank", registry=_registry)


def _gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
    return prometheus.Gauge(
        name, meaning, labels, "es_rerank", registry=_registry, multiprocess_mode="livesum"
    )


def _seconds(name: str, meaning: str, *labels: str) -> prometheus.Histogram:
    return prometheus.Histogram(
        name, meaning, labels, "es_rerank", registry=_registry, buckets=_SECONDS
    )


# Each takes its labels' values. The cache spares the lock and the checks of a look-up.
searches = cache(_counter("searches", "Searches", "outcome", "reason", "pipeline").labels)
responses = cache(_counter("responses", "Responses, by their first digit", "status").labels)
lookups = cache(_counter("cache_lookups", "Hits and misses", "cache", "result").labels)
dropped = cache(_counter("dropped", "Work or entries dropped for lack of room", "place").labels)
failures = cache(_counter("failures", "Failed calls", "part").labels)
reloads = cache(_counter("reloads", "Reloads of the settings", "result").labels)
events = cache(_counter("events", "Logged searches, clicks and other events", "action").labels)
click_ranks = prometheus.Histogram(
    "click_rank", "Where clicks fell", (), "es_rerank", registry=_registry, buckets=(1, 2, 3, 5, 10)
)
queue_depth = cache(_gauge("queue_depth", "Work that is waiting or under way", "queue").labels)
breaker_open = cache(_gauge("breaker_open", "Workers that are avoiding a part", "part").labels)
workers_ready = _gauge("workers_ready", "Workers that have loaded their models")
search_seconds = cache(_seconds("search_seconds", "A search's time", "part").labels)
stage_seconds = cache(_seconds("stage_seconds", "One step of reranking", "stage").labels)
model_seconds = cache(_seconds("model_seconds", "A batch's time", "queue", "phase").labels)


def count_lookups(name: str, hits: int, misses: int) -> None:
    for result, count in (("hit", hits), ("miss", misses)):
        if count:
            lookups(name, result).inc(count)


def exposition() -> bytes:
    return prometheus.generate_latest(_all_workers())


def gauge_total(name: str, queue: str | None = None) -> int:
    labels = {"queue": queue} if queue else {}
    return int(_all_workers().get_sample_value(f"es_rerank_{name}", labels) or 0)


def forget_worker(process_id: int) -> None:
    """Its gauges go. Its counts stay in the totals."""
    mark_process_dead(process_id)  # type: ignore[no-untyped-call]


def _all_workers() -> prometheus.CollectorRegistry:
    if SHARED_FOLDER_VARIABLE not in os.environ:
        return _registry
    merged = prometheus.CollectorRegistry()
    MultiProcessCollector(merged)  # type: ignore[no-untyped-call]
    return merged
