"""Documents that are waiting to be embedded.

Searches that are still within their deadline take turns, each from its top hit down. What they
leave behind is finished in the background, oldest first. Only the event loop touches this state.
"""

import asyncio
import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from es_rerank.protocol.options import MAX_WINDOW

MAX_WAITING = MAX_WINDOW

log = logging.getLogger(__name__)


class Backlog:
    def __init__(
        self, embed: Callable[[bytes, str], bytes], threads: int, capacity: int = MAX_WAITING
    ) -> None:
        """embed(key, text) runs on one of `threads` threads, and returns the packed vectors."""
        self._embed = embed
        self._capacity = capacity
        self._waiting = OrderedDict[bytes, str]()
        self._results: dict[bytes, asyncio.Future[bytes | None]] = {}
        self._searches = deque[deque[bytes]]()
        self._has_work = asyncio.Event()
        self._pool = ThreadPoolExecutor(threads, "embed")
        self._workers = [asyncio.create_task(self._work()) for _ in range(threads)]

    def __len__(self) -> int:
        return len(self._results)

    async def embed(self, texts: Mapping[bytes, str], seconds: float) -> dict[bytes, bytes]:
        """The vectors that are ready within the time. The rest stay queued."""
        results = {key: self._enqueue(key, text) for key, text in texts.items()}
        turn = deque(texts)
        self._searches.append(turn)
        self._has_work.set()
        try:
            await asyncio.wait(results.values(), timeout=seconds)
        finally:
            turn.clear()
        done = {key: result.result() for key, result in results.items() if result.done()}
        return {key: packed for key, packed in done.items() if packed is not None}

    async def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.wait(self._workers)
        self._pool.shutdown()

    def _enqueue(self, key: bytes, text: str) -> asyncio.Future[bytes | None]:
        if key not in self._results:
            if len(self._waiting) >= self._capacity:
                oldest, _ = self._waiting.popitem(last=False)
                self._results.pop(oldest).set_result(None)
            self._waiting[key] = text
            self._results[key] = asyncio.get_running_loop().create_future()
        return self._results[key]

    def _next_key(self) -> bytes:
        while self._searches:
            turn = self._searches.popleft()
            while turn:
                if (key := turn.popleft()) in self._waiting:
                    self._searches.append(turn)
                    return key
        return next(iter(self._waiting))

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while not self._waiting:
                self._has_work.clear()
                await self._has_work.wait()
            key = self._next_key()
            try:
                packed = await loop.run_in_executor(
                    self._pool, self._embed, key, self._waiting.pop(key)
                )
            except Exception:
                log.exception("A document could not be embedded")
                packed = None
            self._results.pop(key).set_result(packed)
