"""The order in which page 1 was cut, kept so that later pages continue it.

Without this, a search that was degraded on page 1 and complete on page 2 would show some hits
twice and others never.
"""

import asyncio
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from cachetools import TTLCache
from numpy.typing import NDArray

from es_rerank.protocol.outcome import Outcome
from es_rerank.ranking.arrays import Floats
from es_rerank.ranking.placement import Ranking

TTL_SECONDS = 600
MAX_HITS = 1_000_000

# What an entry costs besides its hits, counted in hits.
_ENTRY_OVERHEAD = 20
_MAX_EXPECTED = 10_000


@dataclass(frozen=True, slots=True)
class ServedOrder:
    outcome: Outcome
    ranking: Ranking
    identities: NDArray[np.int64]
    """A hash for each hit, in the engine's order."""
    engine_scores: Floats

    @classmethod
    def of(
        cls, outcome: Outcome, ranking: Ranking, identities: Sequence[Hashable], scores: Floats
    ) -> Self:
        return cls(outcome, ranking, _hashes(identities), scores)

    def applied_to(self, identities: Sequence[Hashable], scores: Floats) -> Ranking:
        """The same order for a window that may have changed since; newcomers go last."""
        hashes = _hashes(identities)
        if np.array_equal(hashes, self.identities) and np.array_equal(scores, self.engine_scores):
            return self.ranking
        ranks = {hit: rank for rank, hit in enumerate(self.identities[self.ranking.order].tolist())}
        order = np.argsort([ranks.get(hit, len(ranks)) for hit in hashes.tolist()], kind="stable")
        # The old scores might no longer join the hits beyond the window. The engine's do.
        return Ranking(order, scores, (), np.empty((len(order), 0)))


def _hashes(identities: Sequence[Hashable]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, identities), np.int64, len(identities))


class PageOrders:
    """By caller and search: the order served, or just an outcome where it was the engine's."""

    def __init__(self) -> None:
        self._orders: TTLCache[bytes, ServedOrder | Outcome] = TTLCache(
            MAX_HITS, TTL_SECONDS, getsizeof=_size
        )
        self._expected: TTLCache[bytes, asyncio.Event] = TTLCache(_MAX_EXPECTED, TTL_SECONDS)

    def expect(self, key: bytes) -> None:
        """A first page is under way. Pages asked for meanwhile must wait for its order."""
        self._expected.setdefault(key, asyncio.Event())

    def stop_expecting(self, key: bytes) -> None:
        if done := self._expected.pop(key, None):
            done.set()

    def remember(self, key: bytes, order: ServedOrder | Outcome) -> None:
        self._orders[key] = order

    def settled(self, key: bytes) -> ServedOrder | Outcome | None:
        """The order, unless a new one is expected."""
        order = None if key in self._expected else self._orders.get(key)
        if order is not None:
            self._orders[key] = order  # Each page that is read extends the entry's life.
        return order

    async def recall(self, key: bytes, patience: float) -> ServedOrder | Outcome | None:
        if done := self._expected.get(key):
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), patience)
            if not done.is_set():
                self.stop_expecting(key)
        return self._orders.get(key)


def _size(order: ServedOrder | Outcome) -> int:
    return _ENTRY_OVERHEAD + (len(order.identities) if isinstance(order, ServedOrder) else 0)
