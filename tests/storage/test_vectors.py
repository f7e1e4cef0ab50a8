"""The contract of a vector store, on every back end."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from es_rerank.resources import open_store
from es_rerank.settings import Settings


@pytest.fixture
def connect(server, tmp_path):
    settings = Settings(cache_dir=str(tmp_path), redis=server and server.url, store_max_mb=1)
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(open_store(settings)))


def test_entries_are_shared_and_outlive_their_writer(connect):
    first, second = connect(), connect()
    first.put([(b"a", b"1\0"), (b"b \0", b"2")])
    first.close()
    assert second.missing([b"a", b"c"]) == {b"c"}
    assert connect().get([b"a", b"a", b"b \0", b"c"]) == {b"a": b"1\0", b"b \0": b"2"}


def test_the_first_writer_wins(connect):
    connect().put([(b"a", b"first")])
    connect().put([(b"a", b"second")])
    assert connect().get([b"a"]) == {b"a": b"first"}


def test_nothing_and_a_whole_window_can_be_asked_for(connect):
    store, keys = connect(), [os.urandom(16) for _ in range(10_000)]
    store.put([])
    assert (store.get([]), store.missing([])) == ({}, set())
    store.put([(keys[-1], b"last")])
    assert (store.get(keys), store.missing(keys)) == ({keys[-1]: b"last"}, set(keys[:-1]))


def test_the_oldest_entries_make_room(connect):
    store, keys = connect(), [b"%d " % number for number in range(1000)]
    for key in keys:
        store.put([(key, os.urandom(5000))])
    assert 800 <= store.evicted < 900
    assert store.missing(keys) == set(keys[: store.evicted])


def test_many_writers_and_readers_see_only_whole_entries(connect):
    stores = [connect() for _ in range(3)]

    def use(number):
        key = b"%d" % (number % 100)
        stores[number % 3].put([(key, key * 500)])
        return stores[(number + 1) % 3].get([key]) == {key: key * 500}

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(use, range(600)))


def test_a_damaged_entry_is_never_served_and_can_be_replaced(connect, server, tmp_path):
    store = connect()
    store.put([(b"a", b"vectors"), (b"b", b"others")])
    if server:
        server.client.setrange(b"es_rerank:1:vector:a", 10, b"?")
    else:
        with closing(sqlite3.connect(tmp_path / "vectors.sqlite")) as db, db:
            db.execute("UPDATE vectors SET value = x'00' WHERE key = x'61'")
    assert store.get([b"a", b"b"]) == {b"b": b"others"}
    store.put([(b"a", b"vectors")])
    assert store.get([b"a"]) == {b"a": b"vectors"}
