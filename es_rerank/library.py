"""The proxy's pipelines, for a list of texts in Python."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from es_rerank.errors import Problem
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.reranker import NO_DEADLINE_SECONDS, Reranker
from es_rerank.pipeline.texts import window_of_texts
from es_rerank.protocol.options import MAX_WINDOW
from es_rerank.protocol.outcome import KeepEngineOrder, Outcome, skipped
from es_rerank.protocol.query_text import QueryText
from es_rerank.ranking.arrays import Floats
from es_rerank.resources import open_reranker
from es_rerank.settings import Settings, load_settings

T = TypeVar("T")


class Ranked(NamedTuple):
    position: int
    """Where the text was in the list that was given."""
    score: float
    text: str


class Reranked(list[Ranked]):
    """Every text, best first."""

    def __init__(self, ranked: Iterable[Ranked], outcome: Outcome) -> None:
        super().__init__(ranked)
        self.outcome = str(outcome)
        """What the proxy would have said in `X-Rerank`."""


class TextReranker:
    """Holds models and the store open. Any thread may call it."""

    def __init__(self, config: str | Path | None = None, **settings: Any) -> None:
        self._settings = load_settings(Path(config) if config else None, os.environ, **settings)
        # A loop of its own, so that it also works where one is running, as in a notebook.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._stack = AsyncExitStack()
        self._reranker = self._wait(self._stack.enter_async_context(open_reranker(self._settings)))

    def rerank(
        self,
        query: str,
        texts: Iterable[str],
        pipeline: str | None = None,
        *,
        scores: Sequence[float] | None = None,
        fields: Mapping[str, Sequence[Any]] | None = None,
        query_vector: Sequence[float] | None = None,
    ) -> Reranked:
        """`scores` are a first ranker's, and BM25 over the texts stands in if there are none.

        `fields` has a value for each text, for stages that read dates or vectors.
        """
        if self._loop.is_closed():
            raise Problem("This TextReranker has been closed.")
        listed = list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in (query, *listed)):
            raise Problem("The query must be a string, and the texts a list of strings.")
        vector = None if query_vector is None else tuple(_numbers(query_vector, "query_vector"))
        if vector is not None and not any(vector):
            raise Problem("The query_vector must not be empty or all zeros.")
        asked = QueryText(query, supplied=scores is None, vector=vector)
        return self._wait(
            rerank_texts(self._reranker, self._settings, pipeline, asked, listed, scores, fields)
        )

    def close(self) -> None:
        if not self._loop.is_closed():
            self._wait(self._stack.aclose())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return running.result()
        finally:
            running.cancel()


def rerank(query: str, texts: Iterable[str], pipeline: str | None = None, **more: Any) -> Reranked:
    """TextReranker.rerank, with the default settings and those of the environment."""
    return _shared(os.getpid()).rerank(query, texts, pipeline, **more)


@cache
def _shared(process: int) -> TextReranker:
    """One for each process, because threads do not survive a fork."""
    reranker = TextReranker()
    atexit.register(lambda: reranker.close() if os.getpid() == process else None)
    return reranker


async def rerank_texts(
    reranker: Reranker,
    settings: Settings,
    name: str | None,
    query: QueryText,
    texts: list[str],
    scores: Sequence[float] | None,
    fields: Mapping[str, Sequence[Any]] | None = None,
) -> Reranked:
    pipeline = settings.pipeline_named(name := name or settings.pipeline)
    fields = {field: (fields or {}).get(field, ()) for field in pipeline.value_fields.names}
    if len(texts) > MAX_WINDOW:
        raise Problem(f"At most {MAX_WINDOW} texts can be reranked at once, not {len(texts)}.")
    for what, values in (("scores", texts if scores is None else scores), *fields.items()):
        if len(values) != len(texts):
            raise Problem(f"There are {len(texts)} texts, but {len(values)} values of {what}.")
    if not texts:
        return Reranked([], Outcome("applied", pipeline=name, window=0))

    first = None if scores is None else _numbers(scores, "scores")
    window, given = window_of_texts(query.text, texts, first, fields)
    query = QueryText(window.query, False, query.supplied, query.vector)
    order, final = given, window.engine_scores
    try:
        if not pipeline.stages:
            raise skipped("pipeline_off")
        safeguards.check_query(query)
        await reranker.models.load(pipeline)
        result = await reranker.rank(reranker.begin(pipeline, query, NO_DEADLINE_SECONDS), window)
        if result.load_problem:
            raise Problem(result.load_problem)
        order, final = given[result.ranking.order], result.ranking.scores
        outcome = result.outcome(name, len(texts))
    except KeepEngineOrder as reason:
        outcome = reason.outcome
    ranked = zip(order.tolist(), final.tolist(), strict=True)
    return Reranked((Ranked(at, score, texts[at]) for at, score in ranked), outcome)


def _numbers(values: Sequence[float], name: str) -> Floats:
    with suppress(TypeError, ValueError):
        if np.isfinite(numbers := np.array(values, dtype=np.float64)).all() and numbers.ndim == 1:
            return numbers
    raise Problem(f"The {name} must be a list of finite numbers.")
