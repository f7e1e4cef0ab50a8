import asyncio
import threading

import pytest

from es_rerank import breaker, metrics
from es_rerank.errors import Problem
from es_rerank.pipeline import batcher
from es_rerank.pipeline.batcher import Batcher, Work


def scenario(steps, budget=1, leftovers=100, lanes=1, is_quiet=True):
    """Runs steps(queue, gate), with a model that waits for the gate. Returns its batches."""
    gate, batches = threading.Event(), []

    def compute(letters):
        batches.append("".join(letters))
        gate.wait(30)
        if "!" in letters:
            raise Problem("no")
        return [letter.upper() for letter in letters]

    async def main():
        work = Work("letters", compute, len, lambda *_: None, budget, lanes, leftovers)
        queue = Batcher(work, lambda: is_quiet)
        queue.batches = batches
        await steps(queue, gate)
        gate.set()
        async with asyncio.timeout(30):
            while metrics.gauge_total("queue_depth", "letters"):  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        await queue.aclose()

    asyncio.run(main())
    return batches


def test_searches_take_turns_from_the_top_ahead_of_other_work_and_share_items():
    async def steps(queue, gate):
        assert await queue.submit("xyz").wait(0.05) == {}
        background = queue.submit("pq", is_background=True)
        both = asyncio.gather(queue.submit("abc").wait(30), queue.submit("daz").wait(30))
        gate.set()
        assert (await both)[1] == {"d": "D", "a": "A", "z": "Z"}
        assert await background.wait(30) == {"p": "P", "q": "Q"}

    assert "".join(scenario(steps)) == "xadbzcpqy"


def test_batches_fill_the_budget_and_never_mix_searches_with_background_work():
    async def steps(queue, gate):
        tickets = queue.submit("abcd"), queue.submit("e"), queue.submit("xy", is_background=True)
        gate.set()
        await asyncio.gather(*(ticket.wait(30) for ticket in tickets))

    assert scenario(steps, budget=3) == ["aeb", "cd", "xy"]


def test_an_item_under_way_is_not_computed_again():
    async def steps(queue, gate):
        await queue.submit("a").wait(0.05)
        again = queue.submit("a")
        await asyncio.sleep(0.05)
        gate.set()
        assert await again.wait(30) == {"a": "A"}

    assert scenario(steps, lanes=2) == ["a"]


def test_abandoned_work_is_dropped_unless_another_wants_it():
    async def steps(queue, gate):
        leaving, staying = asyncio.create_task(queue.submit("abcd").wait(30)), queue.submit("c")
        await asyncio.sleep(0.05)
        leaving.cancel()
        await asyncio.sleep(0)
        gate.set()
        assert await staying.wait(30) == {"c": "C"}

    assert scenario(steps, leftovers=0) == ["a", "c"]


def test_the_oldest_leftovers_are_dropped_when_there_is_no_room():
    async def steps(queue, _):
        await queue.submit("abc").wait(0.05)
        await queue.submit("de").wait(0.01)

    assert "".join(scenario(steps, leftovers=3)) == "acde"


@pytest.mark.parametrize(("is_quiet", "running"), [(True, 3), (False, 2)])
def test_background_work_leaves_a_lane_free_while_there_are_searches(is_quiet, running):
    async def steps(queue, _):
        queue.submit("abcde", is_background=True)
        await asyncio.sleep(0.1)
        assert len(queue.batches) == running

    scenario(steps, lanes=3, is_quiet=is_quiet)


def test_an_item_that_fails_costs_only_its_batch():
    async def steps(queue, gate):
        gate.set()
        ticket = queue.submit("a!b")
        assert (await ticket.wait(30), ticket.has_failed) == ({"a": "A", "b": "B"}, True)

    scenario(steps)


def test_a_model_that_keeps_failing_is_rested_and_its_work_is_done_afterwards(monkeypatch):
    for module in (breaker, batcher):
        monkeypatch.setattr(module, "PAUSE_SECONDS", 0.3)

    async def steps(queue, gate):
        gate.set()
        for _ in range(breaker.FAILURES_TO_OPEN):
            await queue.submit("!").wait(30)
        refused = queue.submit("ab")
        assert (await refused.wait(30), refused.has_failed) == ({}, True)
        assert queue.batches == ["!", "!", "!"]

    assert scenario(steps, budget=5)[3:] == ["a", "b"]
