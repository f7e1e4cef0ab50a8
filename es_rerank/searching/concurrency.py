"""Doing the parts of one request side by side, without flooding the engine."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")

_AT_A_TIME = 4


async def a_few_at_a_time(work: Iterable[Awaitable[T]], count: int = _AT_A_TIME) -> list[T]:
    """The results in order. `work` should be lazy. An error stops the rest, and is raised."""
    waiting, results = enumerate(work), dict[int, T]()

    async def keep_working() -> None:
        for at, each in waiting:
            results[at] = await each

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(keep_working())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[at] for at in range(len(results))]
