"""The vectors of recently seen texts, in memory. It spares hashing a text and reading the store."""

import sys


class RecentVectors:
    """Two generations: when the young one is half the limit, the old one is dropped.

    Threads need no lock, because the worst that a race can do is lose an entry.
    """

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes / 2
        self._young: dict[str, bytes] = {}
        self._old: dict[str, bytes] = {}
        self._young_bytes = 0

    def get(self, text: str) -> bytes | None:
        if (packed := self._young.get(text)) is None and (packed := self._old.get(text)):
            self.put(text, packed)
        return packed

    def put(self, text: str, packed: bytes) -> None:
        self._young[text] = packed
        self._young_bytes += sys.getsizeof(text) + sys.getsizeof(packed)
        if self._young_bytes > self._generation_bytes:
            self._old, self._young, self._young_bytes = self._young, {}, 0
