"""Document vectors on disk, in SQLite.

Keys are hashes of model and text, so an entry is never stale. Any number of threads and
processes may use one store at a time.
"""

import sqlite3
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from es_rerank.errors import Problem

FORMAT_VERSION = 1

StoreError = sqlite3.Error

_EVICTION_BATCH = 64


class VectorStore:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self.evicted = 0
        """How many entries this process has dropped to stay within max_bytes."""
        self._max_bytes = max_bytes
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        try:
            # Vectors give away much of their text, so other users are kept out.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._create()
        except (OSError, StoreError) as error:
            self.close()
            raise Problem(
                f"Cannot open the vector store {path}: {error}. "
                "If it is damaged, delete it: it can be filled again."
            ) from None

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The entries that exist."""
        marks = ",".join("?" * len(keys))
        return dict(
            self._db.execute(f"SELECT key, value FROM vectors WHERE key IN ({marks})", keys)
        )

    def missing(self, keys: Sequence[bytes]) -> set[bytes]:
        marks = ",".join("?" * len(keys))
        rows = self._db.execute(f"SELECT key FROM vectors WHERE key IN ({marks})", keys)
        return set(keys) - {key for (key,) in rows}

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Add entries, all or none, and drop the oldest if the store has outgrown its limit."""
        with self._db as db:
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", entries)
            while self._used_bytes() > self._max_bytes:
                oldest = f"SELECT rowid FROM vectors ORDER BY rowid LIMIT {_EVICTION_BATCH}"
                dropped = db.execute(f"DELETE FROM vectors WHERE rowid IN ({oldest})").rowcount
                self.evicted += dropped
                if not dropped:
                    break

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    @property
    def _db(self) -> sqlite3.Connection:
        """This thread's connection."""
        if not hasattr(self._local, "db"):
            db = self._local.db = sqlite3.connect(self.path, check_same_thread=False)
            self._connections.append(db)
            # With a write-ahead log, a power cut can lose the last entries but not tear one.
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute(f"PRAGMA mmap_size = {self._max_bytes}")
        connection: sqlite3.Connection = self._local.db
        return connection

    def _create(self) -> None:
        version = self._pragma("user_version")
        if version > FORMAT_VERSION:
            raise Problem(
                f"The vector store {self.path} has format {version}, from a newer es_rerank. "
                "Upgrade, or set another cache_dir."
            )
        if version == 0:
            self._db.executescript(f"""
                PRAGMA journal_mode = WAL;
                CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value BLOB NOT NULL);
                PRAGMA user_version = {FORMAT_VERSION};
            """)

    def _used_bytes(self) -> int:
        pages = self._pragma("page_count") - self._pragma("freelist_count")
        return pages * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])
