import os
import sqlite3
from contextlib import closing

import pytest

from es_rerank.errors import Problem
from es_rerank.storage.sqlite import SqliteVectors


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectors.sqlite"


def opened(path):
    return closing(SqliteVectors(path, 10**6))


def test_the_file_is_private_and_stays_within_its_limit(tmp_path):
    with opened(path := tmp_path / "new" / "vectors.sqlite") as store:
        for _ in range(1000):
            store.put([(os.urandom(16), os.urandom(5000))])
    assert path.stat().st_mode & 0o077 == 0
    assert path.stat().st_size < 1.1 * 10**6


def test_format_1_opens_whole(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript("""
            CREATE TABLE vectors (key BLOB PRIMARY KEY, value BLOB NOT NULL);
            INSERT INTO vectors VALUES (x'61', x'0102');
            PRAGMA user_version = 1;
        """)
    with opened(path) as store:
        store.put([(b"b", b"3")])
        assert store.get([b"a", b"b"]) == {b"a": b"\1\2", b"b": b"3"}


def test_a_newer_format_is_refused_and_left_as_it_is(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(Problem, match="format 99"):
        SqliteVectors(path, 10**6)
    assert path.read_bytes() == before


def test_a_damaged_file_is_kept_aside_and_every_process_moves_to_the_new_one(path):
    path.write_bytes(b"not a database" * 100)
    with opened(path) as first, opened(path) as second:
        first.put([(b"a", b"1")])
        assert second.get([b"a"]) == {b"a": b"1"}
        path.unlink()
        second.put([(b"b", b"2")])
        assert first.get([b"a", b"b"]) == {b"b": b"2"}
    assert path.with_suffix(".sqlite.damaged").read_bytes() == b"not a database" * 100
