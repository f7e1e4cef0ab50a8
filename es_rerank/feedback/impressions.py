"""A search with what its user did next, and the sums for each user that metrics are made of."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self, get_args

import numpy as np

from es_rerank.feedback.experiments import Metric
from es_rerank.protocol.ubi import Attributes, Event, QueryRecord, Served
from es_rerank.ranking.arrays import Floats

METRICS: tuple[Metric, ...] = get_args(Metric)
LOWER_IS_BETTER = ("latency_ms", "degraded")
FROM_EVENTS = ("ctr", "mrr", "session_depth", "dwell_s", "conversion")
CONVERSIONS = ("purchase", "add_to_cart", "conversion")

# A tab that was left open overnight says nothing about the result.
_LONGEST_DWELL_SECONDS = 1800
_COLUMNS = (*METRICS, "preference")


@dataclass(slots=True)
class Impression:
    at: float
    query: str
    served: Served
    hits: list[str]
    """One whose id the answer left out is named by its rank."""
    has_ids: bool = True
    id_field: str | None = None
    clicked: set[str] = field(default_factory=set)
    has_converted: bool = False
    dwells: dict[str, float] = field(default_factory=dict)
    """Seconds, by hit."""

    @classmethod
    def of(cls, record: QueryRecord, events: Iterable[Event]) -> Self:
        ids = record.query_response_hit_ids
        seen = cls(
            record.timestamp.timestamp(),
            record.user_query or "",
            record.es_rerank,
            [id_ or f"rank {rank}" for rank, id_ in enumerate(ids, start=1)],
            any(ids),
            record.object_id_field,
        )
        for event in events:
            attributes, action = event.event_attributes, event.action_name.lower()
            hit = seen._hit_of(attributes)
            if action == "click":
                seen.clicked.add(hit)
            seen.has_converted |= action in CONVERSIONS
            if attributes.dwell_ms is not None:
                seconds = min(attributes.dwell_ms / 1000, _LONGEST_DWELL_SECONDS)
                seen.dwells[hit] = max(seconds, seen.dwells.get(hit, 0))
        return seen

    def add_later_page(self, later: "Impression") -> None:
        self.clicked |= later.clicked
        self.has_converted |= later.has_converted
        self.dwells |= later.dwells

    def _hit_of(self, attributes: Attributes) -> str:
        rank = (attributes.position and attributes.position.ordinal) or 0
        if attributes.object and (self.has_ids or not rank):
            return str(attributes.object.object_id)
        return self.hits[rank - 1] if 1 <= rank <= len(self.hits) else f"rank {rank}"

    @property
    def clicked_ranks(self) -> list[int]:
        """From 0, on the first page."""
        return [rank for rank, hit in enumerate(self.hits) if hit in self.clicked]


@dataclass
class Group:
    """The users of one variant in one phase."""

    label: str
    share: float
    searches: int = 0
    first_at: float = float("inf")
    last_at: float = 0
    _sums: dict[str, Floats] = field(default_factory=lambda: defaultdict(_no_sums))
    _sessions: set[tuple[str, object]] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self._sums)

    def add(self, seen: Impression) -> None:
        served, ranks = seen.served, seen.clicked_ranks
        assert served.trial
        unit, teams = served.trial.unit, served.trial.teams
        # With no id for it, a session is a user's day.
        session = unit, served.session or seen.at // 86_400
        credit = sum({0: -1, 1: 1}.get(teams[rank], 0) for rank in ranks if rank < len(teams))
        self._sums[unit] += (
            (bool(seen.clicked), 1),
            (1 / (ranks[0] + 1) if ranks else 0, 1),
            (len(seen.clicked), session not in self._sessions),
            (sum(seen.dwells.values()), len(seen.dwells)),
            (seen.has_converted, 1),
            (served.ms, 1),
            (served.outcome == "degraded", 1),
            (credit > 0, credit != 0),
        )
        self._sessions.add(session)
        self.searches += 1
        self.first_at, self.last_at = min(self.first_at, seen.at), max(self.last_at, seen.at)

    @property
    def has_events(self) -> bool:
        columns = [_COLUMNS.index(metric) for metric in FROM_EVENTS]
        return any(sums[columns, 0].any() for sums in self._sums.values())

    def rates(self) -> dict[str, Floats]:
        """For each metric, the rate of each user who has one."""
        columns = zip(_COLUMNS, np.array(list(self._sums.values())).transpose(1, 2, 0), strict=True)
        return {name: top[bottom > 0] / bottom[bottom > 0] for name, (top, bottom) in columns}


class Phases:
    """The groups of one run: by phase, and by the variant's number."""

    def __init__(self) -> None:
        self.groups: dict[int, dict[int, Group]] = defaultdict(dict)

    def add(self, impressions: Iterable[Impression]) -> None:
        for seen in impressions:
            if trial := seen.served.trial:
                groups = self.groups[trial.phase]
                if trial.variant not in groups:
                    groups[trial.variant] = Group(trial.label, trial.share)
                groups[trial.variant].add(seen)


def _no_sums() -> Floats:
    return np.zeros((len(_COLUMNS), 2))
