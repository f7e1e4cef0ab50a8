"""A SQLite file that is shared between threads and processes."""

import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock

from es_rerank.errors import Problem

Durability = Literal["OFF", "NORMAL", "FULL"]
"""A power cut can damage the file, lose the last writes, or do no harm."""

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_LOCK_SECONDS = 5

log = logging.getLogger(__name__)


class NewerFormat(Problem):
    pass


class Database:
    """It is opened at first use. A file that is damaged or gone is replaced by an empty one.

    It is not memory-mapped, because then a disk's error or a truncated file kills the process.
    """

    def __init__(self, path: Path, migrations: Sequence[str], *, synchronous: Durability) -> None:
        """Each migration is one statement, and leads to the next version of the format."""
        self.path = path
        self._migrations = migrations
        self._synchronous = synchronous
        self._lock = FileLock(f"{path}.lock", _LOCK_SECONDS, mode=0o600)
        # By thread: the connection, and the inode that it has open.
        self._connections: dict[int, tuple[sqlite3.Connection, int]] = {}

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        inode = self._inode()
        try:
            with self._connection(inode) as connection:
                yield connection
        except (OSError, sqlite3.Error) as error:
            self._disconnect(threading.get_ident())
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                self._set_aside(inode)
            raise Problem(f"Cannot use {self.path}: {error}.") from None

    def close(self) -> None:
        for thread in list(self._connections):
            self._disconnect(thread)

    def _connection(self, inode: int | None) -> sqlite3.Connection:
        thread = threading.get_ident()
        if thread not in self._connections or self._connections[thread][1] != inode:
            self._disconnect(thread)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock:
                self._connect(thread)
        return self._connections[thread][0]

    def _connect(self, thread: int) -> None:
        if not self.path.exists():
            for stray in self._companions():
                stray.unlink(missing_ok=True)
            # Vectors give away much of their text, so other users are kept out.
            self.path.touch(mode=0o600)
        connection = sqlite3.connect(self.path, _LOCK_SECONDS, check_same_thread=False)
        self._connections[thread] = connection, self.path.stat().st_ino
        [version] = connection.execute("PRAGMA user_version").fetchone()
        if version > len(self._migrations):
            self._disconnect(thread)
            raise NewerFormat(
                f"{self.path} has format {version}, from a newer es_rerank. "
                "Upgrade, or set another cache_dir."
            )
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        for number, step in enumerate(self._migrations[version:], start=version + 1):
            connection.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}; COMMIT")

    def _disconnect(self, thread: int) -> None:
        if opened := self._connections.pop(thread, None):
            opened[0].close()

    def _set_aside(self, inode: int | None) -> None:
        with suppress(OSError), self._lock:
            if inode == self._inode():  # Otherwise another thread or process has done it.
                kept = self.path.replace(f"{self.path}.damaged")
                log.error("%s is damaged. It is now %s, and a new one is begun.", self.path, kept)

    def _companions(self) -> list[Path]:
        return [Path(f"{self.path}-{suffix}") for suffix in ("wal", "shm")]

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except OSError:
            return None


def used_bytes(connection: sqlite3.Connection) -> int:
    names = ("page_count", "freelist_count", "page_size")
    pages, free, size = (connection.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
    return int((pages - free) * size)
