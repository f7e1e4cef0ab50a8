"""Getting records to the engine: first onto the local disk, and from there in batches."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from es_rerank import metrics
from es_rerank.breaker import Breaker
from es_rerank.errors import Problem
from es_rerank.storage.spool import Record, Spool
from es_rerank.tracking.records import Records

T = TypeVar("T")
Args = TypeVarTuple("Args")

_ROUND_SECONDS = 0.5
_BATCH_BYTES = 2**19
_MAX_UNWRITTEN_BYTES = 32 * 2**20

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, spool: Spool, records: Records) -> None:
        self._spool, self._records = spool, records
        self._disk = ThreadPoolExecutor(1, "spool")
        self._breakers = Breaker("spool"), Breaker("records")
        self._unwritten: list[Record] = []
        self._unwritten_bytes = 0
        self._writing = asyncio.Lock()
        self._written: asyncio.Future[bool] | None = None
        """Whether the write that carries `_unwritten` succeeded."""
        self._tasks = [asyncio.create_task(work) for work in (self._save(), self._deliver())]

    def note(self, records: Sequence[Record]) -> bool:
        """Never waits. False if there is no room."""
        if self._unwritten_bytes > _MAX_UNWRITTEN_BYTES:
            metrics.dropped("records").inc(len(records))
            return False
        self._unwritten += records
        self._unwritten_bytes += sum(len(record.document) for record in records)
        return True

    async def keep(self, records: Sequence[Record]) -> bool:
        """True once they are on the disk. Callers that come together share one write."""
        if not self.note(records):
            return False
        written = self._written = self._written or asyncio.get_running_loop().create_future()
        await asyncio.shield(self._write())
        return await asyncio.shield(written)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._write()
        self._disk.shutdown()
        self._spool.close()

    async def _write(self) -> None:
        async with self._writing:
            records, written = self._unwritten, self._written
            self._unwritten, self._unwritten_bytes, self._written = [], 0, None
            if records:
                is_kept = await self._on_disk(self._breakers[0].attempt, self._add, records)
                if not is_kept:
                    metrics.dropped("records").inc(len(records))
                if written:
                    written.set_result(bool(is_kept))

    def _add(self, records: list[Record]) -> bool:
        self._spool.add(records)
        return True

    async def _save(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            await asyncio.shield(self._write())

    async def _deliver(self) -> None:
        """Workers may send the same records, as the engine keeps one of each id."""
        has_indices = has_retried = False
        while True:
            try:
                if not has_retried:  # The indices may have been put right since the last run.
                    await self._on_disk(self._spool.retry_refused)
                    has_retried = True
                waiting = await self._on_disk(self._spool.oldest, _BATCH_BYTES)
                # Before each batch, which would bring a deleted index back without its mapping.
                if waiting or not has_indices:
                    await self._records.create_indices()
                    has_indices = True
                if waiting:
                    await self._send(waiting)
                self._breakers[1].succeeded()
            except Problem as problem:
                self._breakers[1].failed(problem)
                waiting = []
            is_behind = sum(len(record.document) for record in waiting) >= _BATCH_BYTES
            await asyncio.sleep(0 if is_behind else _ROUND_SECONDS)

    async def _send(self, waiting: list[Record]) -> None:
        delivered, refused = await self._records.deliver(waiting)
        await self._on_disk(self._spool.settle, delivered, refused)
        if refused:
            metrics.failures("records").inc(len(refused))
            causes = ", ".join(set(refused.values()))
            log.error("The engine refused records (%s). They stay in %s.", causes, self._spool.path)

    def _on_disk(self, work: Callable[[*Args], T], *arguments: *Args) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)
