"""Page orders between two processes, on every back end."""

import asyncio
import time
from contextlib import aclosing, closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from es_rerank.protocol.outcome import Outcome
from es_rerank.ranking.placement import Ranking
from es_rerank.resources import open_ledger
from es_rerank.settings import Settings
from es_rerank.storage.ledger import LedgerClerk, Note
from es_rerank.storage.orders import PageOrders
from es_rerank.storage.served import ServedOrder

HITS, SCORES = ["a", "b", "c"], np.array([3.0, 2.0, 1.0])
APPLIED = Outcome("applied", pipeline="default", window=3)


def order_of(*positions):
    ranking = Ranking(np.array(positions), SCORES, ("engine",), np.full((3, 1), np.nan))
    return ServedOrder.of(APPLIED, ranking, HITS, SCORES)


@pytest.fixture
def ledger(server, tmp_path):
    return lambda: open_ledger(Settings(redis=server and server.url), tmp_path)


def with_two(ledger, steps):
    async def main():
        async with aclosing(LedgerClerk(ledger())) as one, aclosing(LedgerClerk(ledger())) as two:
            for clerk in (one, two):
                await clerk.read([b""])
            await steps(PageOrders(one), PageOrders(two))

    asyncio.run(main())


def test_notes_are_replaced_removed_and_expire(ledger):
    with closing(ledger()) as writer, closing(ledger()) as reader:
        writer.write([Note(b"a", b"1", 60), Note(b"b", b"2", 60), Note(b"c", b"", 0.05)])
        writer.write([Note(b"a", b"new", 60), Note(b"b", b"", 0)])
        time.sleep(0.1)
        assert reader.read([b"a", b"b", b"c"]) == {b"a": b"new"}


def test_the_newest_order_is_continued_wherever_it_was_served(ledger):
    async def steps(here, there):
        there.remember(b"search", order_of(1, 0, 2))
        await asyncio.sleep(0.2)
        here.remember(b"search", order_of(2, 1, 0))
        await asyncio.sleep(0.2)
        served = await there.recall(b"search")
        assert (served.outcome, list(served.applied_to(HITS, SCORES).order)) == (APPLIED, [2, 1, 0])
        assert await there.recall(b"another") is None

    with_two(ledger, steps)


def test_a_later_page_waits_for_a_first_page_that_is_under_way_elsewhere(ledger):
    async def steps(here, there):
        here.remember(b"search", order_of(0, 1, 2))
        here.expect(b"search", 30)
        await asyncio.sleep(0.2)
        assert await there.recall(b"search") is None
        waiting = asyncio.create_task(there.recall(b"search", 30))
        await asyncio.sleep(0.05)
        here.remember(b"search", ServedOrder(Outcome("degraded", "overloaded")))
        here.stop_expecting(b"search")
        assert ((await waiting).outcome.reason, (await waiting).ranking) == ("overloaded", None)

    with_two(ledger, steps)


def test_an_order_is_not_applied_to_someone_elses_hits():
    assert list(order_of(2, 1, 0).applied_to(["new", "a", "c"], SCORES).order) == [2, 1, 0]
    assert order_of(2, 1, 0).applied_to(["x", "y", "a"], SCORES) is None


@given(st.data())
def test_a_damaged_order_is_dropped_or_still_has_every_hit_once(data):
    packed = bytearray(order_of(2, 0, 1).pack())
    packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    served = ServedOrder.unpack(bytes(packed))
    if served and served.ranking:
        assert sorted(served.ranking.order) == [0, 1, 2]
