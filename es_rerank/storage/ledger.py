"""Short-lived notes that workers and replicas leave for one another."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, Protocol

from es_rerank import metrics
from es_rerank.breaker import Breaker

# How long a search waits for the ledger before it goes on with what this process knows.
_READ_SECONDS = 0.1
_WRITE_SECONDS = 0.025
_MAX_UNWRITTEN = 10_000


class Note(NamedTuple):
    key: bytes
    value: bytes
    seconds: float
    """How long it is kept. With 0, it removes the note that has this key."""


class Ledger(Protocol):
    """Methods block, and raise Problem if the ledger cannot be used."""

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    def write(self, notes: Sequence[Note]) -> None:
        """All at once. Their keys differ."""

    def close(self) -> None: ...


class LedgerClerk:
    """A ledger for the event loop. It never fails, and never keeps a search waiting for long."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._reads, self._writes = Breaker("order_reads"), Breaker("order_writes")
        self._pool = ThreadPoolExecutor(4, "ledger")
        self._unwritten: dict[bytes, Note] = {}
        self._latest: asyncio.Task[None] | None = None
        """The write that will carry the newest note."""

    async def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                found = await loop.run_in_executor(
                    self._pool, self._reads.attempt, self._ledger.read, keys
                )
                return found or {}
        return {}

    def post(self, note: Note) -> None:
        """Notes that are posted while one write is under way share the next."""
        if not self._unwritten:
            self._latest = asyncio.create_task(self._write_after(self._latest))
        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten[note.key] = note
        else:
            metrics.dropped("notes").inc()

    async def written(self) -> None:
        """Waits until other processes can read what has been posted."""
        if self._latest and not self._latest.done() and not self._writes.is_open:
            await asyncio.wait([self._latest], timeout=_WRITE_SECONDS)

    async def aclose(self) -> None:
        if self._latest:
            await self._latest
        self._pool.shutdown(cancel_futures=True)
        self._ledger.close()

    async def _write_after(self, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await earlier
        notes, self._unwritten = list(self._unwritten.values()), {}
        await asyncio.get_running_loop().run_in_executor(
            self._pool, self._writes.attempt, self._ledger.write, notes
        )
