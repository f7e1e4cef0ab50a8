"""Records on their way to the engine, on a local disk so that a crash loses none."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from es_rerank.errors import Problem
from es_rerank.storage.database import Database, used_bytes

MAX_BYTES = 10**9

_TABLES = (
    """CREATE TABLE records (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, document BLOB NOT NULL, refusal TEXT
    )""",
)


class Record(NamedTuple):
    id: str
    kind: str
    document: bytes


class Spool:
    """Methods block, and raise Problem if the file cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = Database(path, _TABLES, synchronous="FULL")

    def add(self, records: Sequence[Record]) -> None:
        """When it returns, they are on the disk."""
        with self._database.transaction() as db:
            if used_bytes(db) > MAX_BYTES:
                raise Problem(f"{self.path} is full of records that the engine has not taken.")
            db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?, NULL)", records)

    def oldest(self, size: int) -> list[Record]:
        """Until they come to so many bytes."""
        waiting = "SELECT id, kind, document FROM records WHERE refusal IS NULL ORDER BY rowid"
        records = list[Record]()
        with self._database.transaction() as db, closing(db.execute(waiting)) as rows:
            while size > 0 and (row := rows.fetchone()):
                records.append(Record(*row))
                size -= len(records[-1].document)
        return records

    def settle(self, delivered: Sequence[str], refused: dict[str, str]) -> None:
        """Those that the engine will never take are kept, with its reason, but not sent again."""
        with self._database.transaction() as db:
            db.executemany("DELETE FROM records WHERE id = ?", [(id_,) for id_ in delivered])
            reasons = [(reason, id_) for id_, reason in refused.items()]
            db.executemany("UPDATE records SET refusal = ? WHERE id = ?", reasons)

    def retry_refused(self) -> None:
        with self._database.transaction() as db:
            db.execute("UPDATE records SET refusal = NULL WHERE refusal IS NOT NULL")

    def close(self) -> None:
        self._database.close()
