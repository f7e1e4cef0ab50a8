"""The queue before a model.

Searches take turns, each from its top hit down, and background work gets what they leave. An
item that several want is computed once, and one that nobody wants any more is dropped. Only the
event loop touches this state.
"""

import asyncio
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from es_rerank import metrics
from es_rerank.breaker import PAUSE_SECONDS, Breaker

Item = TypeVar("Item", bound=Hashable)
T = TypeVar("T")


@dataclass(frozen=True)
class Work(Generic[Item, T]):
    """What a Batcher does, and how much of it at once."""

    name: str
    compute: Callable[[Sequence[Item]], Sequence[T | None]]
    """Runs on a thread. None is for an item that cannot be done at present."""
    tokens_of: Callable[[Item], int]
    remember: Callable[[Item, T], None]
    """Gets each result, also one that came too late for its search."""
    batch_tokens: int
    lanes: int
    leftover_tokens: int = 0
    """How much of what searches leave undone is worth finishing in the background."""


class Ticket(Generic[Item, T]):
    """One caller's wish for some items."""

    def __init__(self, items: Iterable[Item], release: Callable[["Ticket[Item, T]"], None]) -> None:
        self.results: dict[Item, T] = {}
        self.has_failed = False
        self.pending = dict.fromkeys(items)
        self.turn = deque(self.pending)
        self.issued_at = time.perf_counter()
        self._release = release
        self._done: asyncio.Future[None] | None = None

    async def wait(self, seconds: float | None) -> dict[Item, T]:
        """The results that are ready in time. The rest is abandoned."""
        try:
            if self.pending:
                self._done = asyncio.get_running_loop().create_future()
                await asyncio.wait([self._done], timeout=seconds)
        finally:
            self.abandon()
        return self.results

    def abandon(self) -> None:
        self._release(self)
        self.pending.clear()
        self.turn.clear()

    def settle(self, item: Item, result: T | None) -> None:
        if result is None:
            self.has_failed = True
        else:
            self.results[item] = result
        del self.pending[item]
        if not self.pending and self._done:
            self._done.set_result(None)


class Batcher(Generic[Item, T]):
    def __init__(self, work: Work[Item, T], is_quiet: Callable[[], bool]) -> None:
        """Unless `is_quiet()`, background work leaves a lane, and so a core, to searches."""
        self.breaker = Breaker(work.name)
        self._work = work
        self._is_quiet = is_quiet
        self._pool = ThreadPoolExecutor(work.lanes, work.name, _yield_to_others)
        self._searches = deque[Ticket[Item, T]]()
        self._background = deque[Ticket[Item, T]]()
        self._leftovers = OrderedDict[Item, None]()
        self._leftover_tokens = 0
        self._wanted: dict[Item, list[Ticket[Item, T]]] = {}
        self._running: set[Item] = set()
        self._batches: set[asyncio.Future[Sequence[T | None]]] = set()
        self._depth = 0
        self._wake_up: asyncio.TimerHandle | None = None
        self._is_closed = False

    def submit(self, items: Iterable[Item], is_background: bool = False) -> Ticket[Item, T]:
        ticket: Ticket[Item, T] = Ticket(items, self._release)
        for item in ticket.pending:
            self._wanted.setdefault(item, []).append(ticket)
            self._forget_leftover(item)
        if ticket.pending:
            (self._background if is_background else self._searches).append(ticket)
            # After two turns of the loop a search has gone to the engine, which is more urgent.
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_soon, self._dispatch)
        return ticket

    async def aclose(self) -> None:
        self._is_closed = True
        if self._batches:
            await asyncio.wait(self._batches)
        self._pool.shutdown()

    def _release(self, ticket: Ticket[Item, T]) -> None:
        for item in ticket.pending:
            self._wanted[item].remove(ticket)
            if not self._wanted[item]:
                del self._wanted[item]
                self._leave_over(item)
        if ticket in self._searches:
            self._searches.remove(ticket)
        self._report_depth()

    def _dispatch(self) -> None:
        while not self._is_closed and len(self._batches) < self._work.lanes:
            if self.breaker.is_resting:
                self._refuse_searches()
                break
            if not (batch := self._next_batch()):
                break
            self.breaker.allows()  # If it is open, this batch is the trial.
            future = asyncio.get_running_loop().run_in_executor(self._pool, self._compute, batch)
            self._batches.add(future)
            future.add_done_callback(partial(self._finish, batch))
        self._report_depth()

    def _next_batch(self) -> list[Item]:
        """Background work never shares a batch with a search, which would have to wait for it."""
        batch = self._take(self._in_turn(self._searches))
        spared = 0 if self._is_quiet() else 1
        if batch or len(self._batches) >= max(self._work.lanes - spared, 1):
            return batch
        return self._take(self._in_turn(self._background)) or self._take(self._oldest_leftovers())

    def _take(self, items: Iterator[Item]) -> list[Item]:
        """Until the budget is reached. A part that is on trial gets one item."""
        batch, room = [], 0 if self.breaker.is_open else self._work.batch_tokens
        for item in items:
            batch.append(item)
            self._running.add(item)
            if (room := room - self._work.tokens_of(item)) <= 0:
                break
        return batch

    def _in_turn(self, tickets: deque[Ticket[Item, T]]) -> Iterator[Item]:
        while tickets:
            ticket = tickets.popleft()
            while ticket.turn:
                if (item := ticket.turn.popleft()) in ticket.pending and item not in self._running:
                    if ticket.turn:
                        tickets.append(ticket)
                    waited = time.perf_counter() - ticket.issued_at
                    metrics.model_seconds(self._work.name, "queued").observe(waited)
                    yield item
                    break

    def _compute(self, batch: list[Item]) -> Sequence[T | None]:
        start = time.perf_counter()
        results = self._work.compute(batch)
        metrics.model_seconds(self._work.name, "running").observe(time.perf_counter() - start)
        return results

    def _finish(self, batch: list[Item], future: asyncio.Future[Sequence[T | None]]) -> None:
        self._batches.remove(future)
        self._running.difference_update(batch)
        if error := future.exception():
            self.breaker.failed(error)
            self._fail(batch)
        else:
            self.breaker.succeeded()
            for item, result in zip(batch, future.result(), strict=True):
                if result is not None:
                    self._work.remember(item, result)
                for ticket in self._wanted.pop(item, ()):
                    ticket.settle(item, result)
        self._dispatch()

    def _fail(self, items: Iterable[Item]) -> None:
        for item in items:
            for ticket in self._wanted.pop(item, ()):
                ticket.settle(item, None)

    def _refuse_searches(self) -> None:
        """Searches are told at once. Background work waits for the next trial."""
        while self._searches:
            for item in list(self._searches.popleft().pending):
                self._fail([item])
                self._leave_over(item)
        if self._wake_up:
            self._wake_up.cancel()
        self._wake_up = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._dispatch)

    def _leave_over(self, item: Item) -> None:
        if item in self._running or not self._work.leftover_tokens:
            return
        self._leftovers[item] = None
        self._leftover_tokens += self._work.tokens_of(item)
        while self._leftover_tokens > self._work.leftover_tokens:
            self._forget_leftover(next(iter(self._leftovers)))
            metrics.dropped(self._work.name).inc()

    def _oldest_leftovers(self) -> Iterator[Item]:
        while self._leftovers:
            self._forget_leftover(item := next(iter(self._leftovers)))
            yield item

    def _forget_leftover(self, item: Item) -> None:
        if item in self._leftovers:
            del self._leftovers[item]
            self._leftover_tokens -= self._work.tokens_of(item)

    def _report_depth(self) -> None:
        unwanted = sum(item not in self._wanted for item in self._running)
        depth = len(self._wanted) + len(self._leftovers) + unwanted
        if depth != self._depth:
            # As a change, because another model's queue may share the gauge.
            metrics.queue_depth(self._work.name).inc(depth - self._depth)
            self._depth = depth


def _yield_to_others() -> None:
    """On Linux, a thread of this kind has its full share of a core but does not push in."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
