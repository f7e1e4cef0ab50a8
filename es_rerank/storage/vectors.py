"""What every store of document vectors promises.

Keys are hashes of model and text, so an entry is never stale. Any number of threads and
processes may use one store at a time. An entry is read whole and as it was written, or not at all.
"""

from collections.abc import Sequence
from typing import Protocol

import xxhash

from es_rerank.breaker import Breaker

Entries = Sequence[tuple[bytes, bytes]]


class VectorStore(Protocol):
    """Methods block, and raise Problem if the store cannot be used."""

    evicted: int
    """How many entries this process has dropped to stay within the size limit."""

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The entries that exist."""

    def missing(self, keys: Sequence[bytes]) -> set[bytes]: ...

    def put(self, entries: Entries) -> None:
        """Add those that are new, and drop the oldest if the store has outgrown its limit."""

    def close(self) -> None: ...


def checksum(key: bytes, value: bytes) -> bytes:
    """Covers the key, as a damaged index could lead to another document's vectors."""
    return xxhash.xxh3_64_digest(value, int.from_bytes(key[:8]))


class ForgivingStore:
    """For searches, to which a store that fails is an empty one."""

    def __init__(self, store: VectorStore) -> None:
        self.evicted = 0
        self._store = store
        # Apart, because a full disk can still be read.
        self._reads, self._writes = Breaker("store_reads"), Breaker("store_writes")

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self._reads.attempt(self._store.get, keys) or {}

    def missing(self, keys: Sequence[bytes]) -> set[bytes]:
        missing = self._reads.attempt(self._store.missing, keys)
        return set(keys) if missing is None else missing

    def put(self, entries: Entries) -> None:
        if not self._reads.is_resting:  # Or a search would wait for a store that hangs.
            self._writes.attempt(self._store.put, entries)

    def close(self) -> None:
        self._store.close()
