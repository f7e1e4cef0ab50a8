"""Vectors and page orders for the processes of one machine."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from es_rerank import metrics
from es_rerank.errors import Problem
from es_rerank.storage.database import Database, NewerFormat, used_bytes
from es_rerank.storage.ledger import Note
from es_rerank.storage.vectors import Entries, checksum

_VECTORS = (
    "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value BLOB NOT NULL)",
    "ALTER TABLE vectors ADD COLUMN checksum BLOB",
)
_NOTES = ("CREATE TABLE notes (key BLOB PRIMARY KEY, until REAL NOT NULL, value BLOB NOT NULL)",)
_EVICTION_BATCH = 64
_MAX_LEDGER_BYTES = 256 * 10**6


class SqliteVectors:
    def __init__(self, path: Path, max_bytes: int) -> None:
        """Raises Problem only for a newer format. Other faults may pass, and are met at use."""
        self.evicted = 0
        self._max_bytes = max_bytes
        self._database = Database(path, _VECTORS, synchronous="NORMAL")
        try:
            self.missing([])
        except NewerFormat:
            raise
        except Problem:
            pass

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._database.transaction() as db:
            rows = _select(db, "key, value, checksum FROM vectors", keys)
        # Entries of format 1 have no checksum.
        found = {key: value for key, value, check in rows if _is_whole(key, value, check)}
        if len(found) < len(rows):
            with suppress(Problem), self._database.transaction() as db:
                damaged = [(key,) for key, *_ in rows if key not in found]
                db.executemany("DELETE FROM vectors WHERE key = ?", damaged)
        return found

    def missing(self, keys: Sequence[bytes]) -> set[bytes]:
        with self._database.transaction() as db:
            return set(keys) - {key for (key,) in _select(db, "key FROM vectors", keys)}

    def put(self, entries: Entries) -> None:
        rows = [(key, value, checksum(key, value)) for key, value in entries]
        with self._database.transaction() as db:
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)
            self.evicted += _evict(db, "vectors", self._max_bytes)

    def close(self) -> None:
        self._database.close()


class SqliteLedger:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _NOTES, synchronous="OFF")

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._database.transaction() as db:
            rows = _select(db, "key, value, until FROM notes", keys)
        return {key: value for key, value, until in rows if until > time.time()}

    def write(self, notes: Sequence[Note]) -> None:
        now = time.time()
        kept = [(note.key, now + note.seconds, note.value) for note in notes if note.seconds]
        with self._database.transaction() as db:
            db.executemany("DELETE FROM notes WHERE key = ?", [(note.key,) for note in notes])
            db.executemany("INSERT INTO notes VALUES (?, ?, ?)", kept)
            # A few more expired notes leave than new ones come.
            oldest = f"SELECT rowid FROM notes ORDER BY rowid LIMIT {2 * len(notes)}"
            db.execute(f"DELETE FROM notes WHERE rowid IN ({oldest}) AND until < ?", [now])
            _evict(db, "notes", _MAX_LEDGER_BYTES)

    def close(self) -> None:
        self._database.close()


def _is_whole(key: object, value: object, check: object) -> bool:
    if not (isinstance(key, bytes) and isinstance(value, bytes)):
        return False
    return check is None or check == checksum(key, value)


def _select(db: sqlite3.Connection, what: str, keys: Sequence[bytes]) -> list[sqlite3.Row]:
    return db.execute(f"SELECT {what} WHERE key IN ({','.join('?' * len(keys))})", keys).fetchall()


def _evict(db: sqlite3.Connection, table: str, max_bytes: int) -> int:
    """Drops the oldest rows until the file's used pages fit, and says how many."""
    oldest, total = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {_EVICTION_BATCH}", 0
    while used_bytes(db) > max_bytes:
        if not (dropped := db.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})").rowcount):
            break
        total += dropped
        metrics.dropped(table).inc(dropped)
    return total
