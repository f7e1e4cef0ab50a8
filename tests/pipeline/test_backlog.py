import asyncio
import threading

from es_rerank.pipeline.backlog import Backlog


def texts(letters):
    return {letter.encode(): letter for letter in letters}


def scenario(steps, capacity=100):
    """Runs steps(backlog, gate) with one worker, which waits for the gate. Returns its work."""
    gate, embedded = threading.Event(), []

    def embed(key, text):
        gate.wait(30)
        embedded.append(text)
        if text == "!":
            raise ArithmeticError
        return key.upper()

    async def main():
        backlog = Backlog(embed, 1, capacity)
        await steps(backlog, gate)
        gate.set()
        while len(backlog):  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        await backlog.close()

    asyncio.run(main())
    return "".join(embedded)


def test_searches_take_turns_from_the_top_ahead_of_leftovers_and_share_work():
    async def steps(backlog, gate):
        assert await backlog.embed(texts("xyz"), 0.01) == {}
        both = asyncio.gather(backlog.embed(texts("abc"), 30), backlog.embed(texts("daz"), 30))
        await asyncio.sleep(0)
        gate.set()
        assert (await both)[1] == {b"d": b"D", b"a": b"A", b"z": b"Z"}

    assert scenario(steps) == "xadbzcy"


def test_the_oldest_leftovers_are_dropped_when_it_is_full():
    async def steps(backlog, _):
        await backlog.embed(texts("abc"), 0.01)
        await backlog.embed(texts("de"), 0.01)

    assert scenario(steps, capacity=3) == "acde"


def test_a_document_that_fails_costs_only_itself():
    async def steps(backlog, gate):
        gate.set()
        assert await backlog.embed(texts("a!b"), 30) == {b"a": b"A", b"b": b"B"}

    scenario(steps)
