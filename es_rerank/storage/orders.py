"""The orders that were served, kept so that later pages continue them.

Without this, a search that was degraded on page 1 and complete on page 2 would show some hits
twice and others never. A ledger carries them to other processes. Each also keeps its own, which
serve if the ledger fails.
"""

import asyncio
import time

from cachetools import TTLCache

from es_rerank.storage.ledger import LedgerClerk, Note
from es_rerank.storage.served import FORMAT_VERSION, ServedOrder

TTL_SECONDS = 600
MAX_HITS = 500_000

# What an entry costs besides its hits, counted in hits.
_ENTRY_OVERHEAD = 20
_MAX_EXPECTED = 10_000
_POLL_SECONDS = 0.005
_ORDER, _EXPECTED = (b"%s:%d:" % (kind, FORMAT_VERSION) for kind in (b"order", b"expected"))


class PageOrders:
    """By a key for the caller and the search."""

    def __init__(self, ledger: LedgerClerk | None = None) -> None:
        self._ledger = ledger
        self._orders: TTLCache[bytes, ServedOrder] = TTLCache(
            MAX_HITS, TTL_SECONDS, getsizeof=lambda order: _ENTRY_OVERHEAD + len(order.identities)
        )
        self._expected: dict[bytes, float] = {}

    def expect(self, key: bytes, seconds: float) -> None:
        """A first page is under way. Pages asked for meanwhile must wait for its order."""
        if len(self._expected) >= _MAX_EXPECTED:
            del self._expected[next(iter(self._expected))]
        self._expected[key] = time.monotonic() + seconds
        if self._ledger:
            self._ledger.post(Note(_EXPECTED + key, b"", seconds))

    def stop_expecting(self, key: bytes) -> None:
        if self._expected.pop(key, None) and self._ledger:
            self._ledger.post(Note(_EXPECTED + key, b"", 0))

    def remember(self, key: bytes, order: ServedOrder) -> None:
        self._orders[key] = order
        if self._ledger:
            self._ledger.post(Note(_ORDER + key, order.pack(), TTL_SECONDS))

    async def recall(self, key: bytes, patience: float = 0) -> ServedOrder | None:
        """The order, unless a new one is still expected after `patience` seconds."""
        give_up = time.monotonic() + patience
        while True:
            notes = await self._ledger.read([_EXPECTED + key, _ORDER + key]) if self._ledger else {}
            if _EXPECTED + key not in notes and self._expected.get(key, 0) < time.monotonic():
                break
            if time.monotonic() >= give_up:
                return None
            await asyncio.sleep(_POLL_SECONDS)
        shared = ServedOrder.unpack(notes[_ORDER + key]) if _ORDER + key in notes else None
        known = filter(None, (self._orders.get(key), shared))
        if order := max(known, key=lambda each: each.served_at, default=None):
            self.remember(key, order)  # Each page that is read extends the order's life.
        return order

    async def shared(self) -> None:
        """Waits until a next page would find its order in any process."""
        if self._ledger:
            await self._ledger.written()
