"""What a worker keeps in memory, under fingerprints of its content."""

from collections.abc import Hashable, Sequence
from operator import xor
from typing import Generic, TypeVar

from cachetools import TTLCache

from es_rerank import metrics

T = TypeVar("T")

# Python's own cost for an entry: its objects, and its place in the tables.
_ENTRY_BYTES = 400


def fingerprints(texts: Sequence[str]) -> list[int]:
    """Python's hash is SipHash under a secret key, so nobody can forge a match.

    It covers a text's bytes but not their width, which the length adds.
    """
    return list(map(xor, map(hash, texts), map(len, texts)))


class RecentVectors:
    """Documents' vectors by their text, which spares reading the store.

    A search looks up every hit, so this is two plain dicts: when the young one is half the limit,
    the old one is dropped.
    """

    def __init__(self, max_bytes: float) -> None:
        self._generation_bytes = max_bytes / 2
        self._young: dict[int, bytes] = {}
        self._old: dict[int, bytes] = {}
        self._young_bytes = 0

    def get(self, texts: Sequence[str]) -> list[bytes | None]:
        found = [self._young.get(key) or self._revived(key) for key in fingerprints(texts)]
        misses = found.count(None)
        metrics.count_lookups("documents", len(found) - misses, misses)
        return found

    def put(self, text: str, packed: bytes) -> None:
        if self._generation_bytes:
            self._keep(fingerprints([text])[0], packed)

    def _keep(self, key: int, packed: bytes) -> None:
        self._young[key] = packed
        self._young_bytes += len(packed) + _ENTRY_BYTES
        if self._young_bytes > self._generation_bytes:
            self._old, self._young, self._young_bytes = self._young, {}, 0

    def _revived(self, key: int) -> bytes | None:
        if packed := self._old.pop(key, None):
            self._keep(key, packed)
        return packed


class ExpiringCache(Generic[T]):
    def __init__(self, name: str, max_bytes: float, seconds: float) -> None:
        self._name = name
        self._entries: TTLCache[Hashable, tuple[T, int]] = TTLCache(
            max_bytes, seconds, getsizeof=lambda entry: entry[1]
        )

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        metrics.lookups(self._name, "hit" if entry else "miss").inc()
        return entry[0] if entry else None

    def put(self, key: Hashable, value: T, size: int) -> None:
        """`size` is the bytes that the key and the value hold."""
        if size + _ENTRY_BYTES <= self._entries.maxsize:
            self._entries[key] = value, size + _ENTRY_BYTES
