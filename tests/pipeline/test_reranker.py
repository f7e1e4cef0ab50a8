import asyncio
import copy
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest

from es_rerank.pipeline import safeguards
from es_rerank.pipeline.pipelines import BUILT_IN, Pipeline
from es_rerank.pipeline.reranker import Reranker
from es_rerank.pipeline.stages import Mmr
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.query_text import QueryText
from es_rerank.storage.vectors import VectorStore

DEFAULT = BUILT_IN["default"]
QUERY = QueryText("what do dogs like to eat")
TAX, DOG, CAT = "Tax returns are due in April", "Dogs like to eat meat", "Cats enjoy a bowl of fish"


@pytest.fixture
def store(tmp_path):
    with closing(VectorStore(tmp_path / "vectors.sqlite", 10**8)) as store:
        yield store


def rank(store, embedder, texts, pipeline=DEFAULT, seconds=60, scores=None, then=lambda: None):
    async def main():
        reranker = Reranker(store, 1)
        try:
            if embedder:
                reranker.use_model(embedder)
            falling = np.linspace(2, 1, len(texts)) if scores is None else np.array(scores)
            return await reranker.rank(reranker.begin(pipeline, QUERY), texts, falling, seconds)
        finally:
            then()
            await reranker.close()

    return asyncio.run(main())


def stalled(embedder, method):
    """The embedder with one method stuck, and the function that frees it."""
    slow, gate = copy.copy(embedder), threading.Event()
    setattr(slow, method, lambda text: gate.wait(60) and getattr(embedder, method)(text))
    return slow, gate.set


def test_a_hit_without_text_holds_its_place(store, embedder):
    result = rank(store, embedder, [TAX, "", CAT, DOG])
    assert (list(result.ranking.order), result.cold) == ([3, 1, 2, 0], 0)


def test_equal_hits_keep_the_engines_order(store, embedder):
    result = rank(store, embedder, [TAX, DOG] * 20, scores=[1.0] * 40)
    assert list(result.ranking.order) == [*range(1, 40, 2), *range(0, 40, 2)]


def test_mmr_parts_duplicates(store, embedder):
    texts, scores = [DOG, DOG, "What to feed a puppy", TAX], [1.0] * 4
    diverse = Pipeline((*DEFAULT.stages, Mmr(0.3)))
    assert rank(store, embedder, texts, scores=scores).ranking.order[1] == 1
    assert rank(store, embedder, texts, diverse, scores=scores).ranking.order[1] != 1


def test_at_the_deadline_stored_hits_are_ranked_around_cold_ones(store, embedder):
    rank(store, embedder, [TAX, DOG])
    slow, free = stalled(embedder, "embed_document")
    result = rank(store, slow, [TAX, CAT, DOG], seconds=1, then=free)
    assert (list(result.ranking.order), result.scored, result.cold) == ([2, 1, 0], 2, 1)


def test_a_stuck_or_absent_model_degrades(store, embedder):
    slow, free = stalled(embedder, "embed_query")
    for model, reason in [(slow, "deadline"), (None, "model_loading")]:
        with pytest.raises(KeepEngineOrder) as raised:
            rank(store, model, [TAX, DOG], seconds=0.01, then=free)
        assert str(raised.value.outcome) == f"degraded; reason={reason}"


def test_a_broken_store_costs_only_time(store, embedder):
    with closing(sqlite3.connect(store.path)) as db:
        db.execute("DROP TABLE vectors")
    assert list(rank(store, embedder, [TAX, DOG]).ranking.order) == [1, 0]


@pytest.mark.parametrize(
    ("query", "scores", "expected"),
    [
        ("a charger", [4, 3, 2, 1], [[0, 1, 2, 3]]),
        ("a charger", [900, 800, 2, 1], [[0, 1], [2, 3]]),
        ("a charger", [1.7014124e38, 1.7014122e38, 2, 1], [[0], [1], [2, 3]]),
        ("charger for (xk-441)", [4, 3, 2, 1], [[0], [1, 2, 3]]),
        ("charger 2 metres", [4, 3, 2, 1], [[0, 1, 2, 3]]),
    ],
)
def test_boosts_pins_and_exact_codes_are_fenced_off(query, scores, expected):
    texts = ["The XK-441, 2 metres", "XK-4410", "XK-441", "Charger"]
    tiers = safeguards.tiers(QueryText(query), texts, np.array(scores, dtype=float))
    assert [list(tier) for tier in tiers] == expected


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (QueryText("red lapt"), "prefix_query"),
        (QueryText("red run"), None),
        (QueryText("ptop"), "unmatched_text"),
        (QueryText("red labtop", fuzzy=True), "misspelt_query"),
        (QueryText("red laptop", fuzzy=True), None),
        (QueryText("notebook", supplied=True), None),
    ],
)
def test_hits_that_matched_on_something_other_than_words(query, reason):
    try:
        safeguards.check_hits(query, ["Red laptops", "A running bag"])
    except KeepEngineOrder as raised:
        assert raised.outcome.reason == reason
    else:
        assert reason is None
