"""Simulated users, who look less the further down they go, and click what seems relevant."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from es_rerank.feedback.experiments import Experiment, State, Variant
from es_rerank.feedback.impressions import Impression
from es_rerank.protocol.ubi import Served

POSITION_BIAS = 1.0
STRAY_CLICKS = 0.05
CONVERTING = 0.1

Page = Sequence[tuple[str, float]]
"""Each hit's id, and its relevance from 0 to 1."""


@dataclass(frozen=True)
class User:
    """People differ, so the searches of one are not independent of each other."""

    name: str
    eagerness: float

    def reads(self, page: Page, chance: random.Random) -> Iterator[tuple[int, str, float, bool]]:
        """For each click: the rank, the hit, the seconds spent there, and whether it converts."""
        for rank, (hit, relevance) in enumerate(page, start=1):
            appeal = STRAY_CLICKS + (1 - STRAY_CLICKS) * relevance
            if chance.random() < self.eagerness * appeal / rank**POSITION_BIAS:
                seconds = chance.expovariate(1 / (5 + 55 * relevance))
                yield rank, hit, seconds, chance.random() < CONVERTING * relevance

    def events(self, query_id: str, page: Page, chance: random.Random) -> list[dict[str, Any]]:
        events = []
        for rank, hit, seconds, converts in self.reads(page, chance):
            where: dict[str, Any] = {"object": {"object_id": hit}, "position": {"ordinal": rank}}
            common = {"query_id": query_id, "timestamp": datetime.now(UTC).isoformat()}
            actions = {"click": where, "dwell": where | {"dwell_ms": seconds * 1000}}
            for action, attributes in (actions | ({"purchase": where} if converts else {})).items():
                events.append(common | {"action_name": action, "event_attributes": attributes})
        return events


def arrivals(chance: random.Random) -> Iterator[User]:
    """A third of searches come from new users. The more one has searched, the likelier to again."""
    visits: list[User] = []
    while True:
        if not visits or chance.random() < 1 / 3:
            visits.append(User(f"{chance.getrandbits(48):x}", chance.betavariate(3, 2)))
        else:
            visits.append(chance.choice(visits))
        yield visits[-1]


def impression(
    experiment: Experiment,
    state: State,
    user: User,
    page_for: Callable[[Variant], Page],
    chance: random.Random,
) -> Impression:
    """One search in an experiment, as it would be read back from the log."""
    variant, trial = experiment.assign("run", state, user.name)
    page = page_for(variant)
    served = Served("", 0, "applied", variant.pipeline, chance.lognormvariate(2, 0.5), None, trial)
    seen = Impression(0, "", served, [hit for hit, _ in page])
    for _, hit, seconds, converts in user.reads(page, chance):
        seen.clicked.add(hit)
        seen.dwells[hit] = seconds
        seen.has_converted |= converts
    return seen
