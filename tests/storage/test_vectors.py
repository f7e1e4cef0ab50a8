import os
import sqlite3
from contextlib import closing

import pytest

from es_rerank.errors import Problem
from es_rerank.storage.vectors import VectorStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "vectors.sqlite"


def test_entries_persist_and_are_shared_and_private(path):
    with closing(VectorStore(path, 10**6)) as first, closing(VectorStore(path, 10**6)) as second:
        first.put([(b"a", b"1\0"), (b"b", b"2")])
        second.put([(b"a", b"1\0")])
        assert second.missing([b"a", b"c"]) == {b"c"}
    with closing(VectorStore(path, 10**6)) as reopened:
        assert reopened.get([b"a", b"a", b"c"]) == {b"a": b"1\0"}
    assert path.stat().st_mode & 0o077 == 0


def test_the_oldest_entries_make_room(path):
    keys = [b"%d" % number for number in range(1000)]
    with closing(VectorStore(path, 10**6)) as store:
        for key in keys:
            store.put([(key, os.urandom(5000))])
        assert 0 < store.evicted < 900
        assert store.missing(keys) == set(keys[: store.evicted])
    assert path.stat().st_size < 1.1 * 10**6


def test_format_1_opens(path):
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db:
        db.executescript("""
            CREATE TABLE vectors (key BLOB PRIMARY KEY, value BLOB NOT NULL);
            INSERT INTO vectors VALUES (x'61', x'0102');
            PRAGMA user_version = 1;
        """)
    with closing(VectorStore(path, 10**6)) as store:
        assert store.get([b"a"]) == {b"a": b"\1\2"}


def test_a_newer_or_damaged_store_is_refused_and_left_as_it_is(path):
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(Problem, match="format 99"):
        VectorStore(path, 10**6)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(Problem, match="Cannot open the vector store"):
        VectorStore(path, 10**6)
    assert path.read_bytes() == b"not a database" * 100
