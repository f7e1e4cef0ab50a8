"""Under overload, reranking is shed so that searches need not be.

Overload is a standing queue: for two intervals running, even the quickest search took a deadline
longer than searches lately could. A slow engine or a few heavy queries do not look like that.
The limit on hits in flight then halves, and it grows again once the queue has gone.
"""

import math
import time
from collections import deque
from dataclasses import dataclass

from es_rerank import metrics

MAX_HITS = 50_000
MIN_HITS = 800

_INTERVAL_SECONDS = 0.1
_REMEMBERED_INTERVALS = 600
_GROWTH = 1.1
_FORGOTTEN_SECONDS = 1.0
# A shorter deadline says how long to rank, not how long a queue may be.
_LEAST_PATIENCE_SECONDS = 0.1


@dataclass(eq=False)
class Seat:
    hits: int
    deadline_seconds: float
    taken_at: float


class Admission:
    def __init__(self) -> None:
        self._limit = float(MAX_HITS)
        self._hits = 0
        self._was_late = False
        self._interval_ends = 0.0
        self._quickest = self._least_late = math.inf
        self._recent_quickest = deque[float](maxlen=_REMEMBERED_INTERVALS)

    def admit(self, hits: int, deadline_seconds: float) -> Seat | None:
        """A seat must be given back. With nothing in flight, any search gets one."""
        if not self._hits and time.monotonic() > self._interval_ends + _FORGOTTEN_SECONDS:
            self._limit, self._was_late = MAX_HITS, False
        if self._hits and self._hits + hits > self._limit:
            return None
        self._hits += hits
        metrics.queue_depth("searches").inc()
        return Seat(hits, max(deadline_seconds, _LEAST_PATIENCE_SECONDS), time.monotonic())

    def give_back(self, seat: Seat, *, was_answered: bool) -> None:
        """It then holds no hits. Only a search that was answered says how long the queue is."""
        if was_answered:
            self._learn(time.monotonic() - seat.taken_at, seat.deadline_seconds)
        self._hits, seat.hits = self._hits - seat.hits, 0
        metrics.queue_depth("searches").dec()

    def _learn(self, seconds: float, deadline_seconds: float) -> None:
        self._quickest = min(self._quickest, seconds)
        self._least_late = min(self._least_late, seconds - deadline_seconds)
        if (now := time.monotonic()) < self._interval_ends:
            return
        self._recent_quickest.append(self._quickest)
        is_late = self._least_late > min(self._recent_quickest) and self._hits > MIN_HITS
        if is_late and self._was_late:
            self._limit = max(min(self._limit, self._hits) / 2, MIN_HITS)
        elif not is_late:
            self._limit = min(self._limit * _GROWTH, MAX_HITS)
        self._was_late = is_late
        self._interval_ends = now + _INTERVAL_SECONDS
        self._quickest = self._least_late = math.inf
