"""The engine's nodes, and which of them to try first."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from es_rerank import metrics

_PROBE_SECONDS = 1.0

log = logging.getLogger(__name__)


class Nodes:
    """They take turns. One that fails goes to the back until it answers a probe."""

    def __init__(self, probe: Callable[[str], Awaitable[bool]]) -> None:
        self.addresses: list[str] = []
        self._probe = probe
        self._down: dict[str, asyncio.Task[None]] = {}

    def use(self, addresses: Sequence[str]) -> None:
        self.addresses = list(addresses)
        for address in self._down.keys() - addresses:
            self._down.pop(address).cancel()

    def in_turn(self) -> list[str]:
        """Those that are down come too: with no other left, one may just have come back."""
        self.addresses.append(self.addresses.pop(0))
        return sorted(self.addresses, key=self._down.__contains__)

    def is_up(self, address: str) -> bool:
        return address not in self._down

    def failed(self, address: str, cause: str, *, was_slow: bool) -> None:
        metrics.failures("engine").inc()
        if address in self.addresses and address not in self._down:
            self._down[address] = asyncio.create_task(self._watch(address, cause, was_slow))

    def answered(self, address: str) -> None:
        if address in self._down:
            self._down.pop(address).cancel()

    async def _watch(self, address: str, cause: str, was_slow: bool) -> None:
        # A slow search is no cause for alarm if its node answers others.
        if not (was_slow and await self._probe(address)):
            log.warning("Cannot reach the engine at %s: %s", address, cause)
            metrics.breaker_open("engine").inc()
            try:
                while True:
                    await asyncio.sleep(_PROBE_SECONDS)
                    if await self._probe(address):
                        break
            finally:
                metrics.breaker_open("engine").dec()
                if address in self.addresses:
                    log.info("The engine at %s answers again.", address)
        del self._down[address]
