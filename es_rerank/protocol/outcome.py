"""What happened to a search, and how `X-Rerank` says it."""

from collections.abc import Iterable
from itertools import groupby
from typing import Literal

import msgspec

# Load balancers refuse responses whose headers outgrow about 4 KB.
_MAX_HEADER_ENTRIES = 24


class Outcome(msgspec.Struct, frozen=True):
    """Fields other than `status` are optional, and appear in the header in this order."""

    status: Literal["applied", "degraded", "skipped"]
    reason: str | None = None
    pipeline: str | None = None
    choice: str | None = None
    window: int | None = None
    ranked: int | None = None
    fallback: str | None = None
    retriever: str | None = None
    experiment: str | None = None
    variant: int | None = None
    note: str | None = None

    def __str__(self) -> str:
        details = ((name, getattr(self, name)) for name in self.__struct_fields__[1:])
        return "; ".join([self.status, *(f"{k}={v}" for k, v in details if v is not None)])


class KeepEngineOrder(Exception):
    """Ends the attempt to rerank. The caller still gets the engine's answer."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def skipped(reason: str) -> KeepEngineOrder:
    """Reranking does not suit this search."""
    return KeepEngineOrder(Outcome("skipped", reason))


def degraded(reason: str) -> KeepEngineOrder:
    """Reranking suits this search but could not be done now."""
    return KeepEngineOrder(Outcome("degraded", reason))


def summarise(outcomes: Iterable[Outcome]) -> str:
    """The header of an `_msearch`: one entry per run of searches with the same outcome."""
    runs = [(str(outcome), len(list(run))) for outcome, run in groupby(outcomes)]
    if rest := runs[_MAX_HEADER_ENTRIES:]:
        runs[_MAX_HEADER_ENTRIES:] = [("unlisted", sum(count for _, count in rest))]
    return ", ".join(text if count == 1 else f"{text}; searches={count}" for text, count in runs)
