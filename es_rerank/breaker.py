"""Leaving alone a part that keeps failing, and noticing when it is back."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from es_rerank import metrics
from es_rerank.errors import Problem

T = TypeVar("T")
Args = TypeVarTuple("Args")

FAILURES_TO_OPEN = 3
PAUSE_SECONDS = 1.0

_REMINDER_SECONDS = 60

log = logging.getLogger(__name__)


class Breaker:
    """Opens after a few failures in a row. While it is open, one call a second is let through.

    Threads need no lock, because the worst that a race can do is let another call through.
    """

    def __init__(self, part: str) -> None:
        self.part = part
        self.cause = ""
        """Of the last failure."""
        self._failures = 0
        self._next_trial = 0.0
        self._next_report = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    @property
    def is_resting(self) -> bool:
        return self.is_open and time.monotonic() < self._next_trial

    def allows(self) -> bool:
        """The caller must then report how the call went."""
        if self.is_resting:
            return False
        self._next_trial = time.monotonic() + PAUSE_SECONDS
        return True

    def succeeded(self) -> None:
        if self.is_open:
            metrics.breaker_open(self.part).set(0)
            log.info("%s: working again", self.part, extra={"part": self.part})
        self._failures = 0

    def failed(self, error: BaseException) -> None:
        # Only a Problem's message is sure to hold nothing of a query or a document.
        self.cause = str(error) if isinstance(error, Problem) else type(error).__name__
        self._failures += 1
        now = time.monotonic()
        self._next_trial = now + PAUSE_SECONDS
        metrics.failures(self.part).inc()
        metrics.breaker_open(self.part).set(self.is_open)
        if now >= self._next_report or self._failures == FAILURES_TO_OPEN:
            self._next_report = now + _REMINDER_SECONDS
            log.warning(
                "%s: %s%s",
                self.part,
                self.cause,
                " Going without it until it works again." if self.is_open else "",
                exc_info=None if isinstance(error, Problem) else error,
                extra={"part": self.part},
            )

    def attempt(self, work: Callable[[*Args], T], *arguments: *Args) -> T | None:
        """The result, or None if the work failed or was not tried."""
        if not self.allows():
            return None
        try:
            result = work(*arguments)
        except Exception as error:
            self.failed(error)
            return None
        self.succeeded()
        return result
