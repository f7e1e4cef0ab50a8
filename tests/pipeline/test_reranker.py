import asyncio
import copy
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest

from es_rerank.errors import Problem
from es_rerank.models.cross_encoder import LocalCrossEncoder
from es_rerank.models.shelf import Readers, Shelf, Slot
from es_rerank.pipeline import safeguards
from es_rerank.pipeline.models import Models
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.pipeline.reranker import Reranker
from es_rerank.pipeline.supplies import Budget
from es_rerank.pipeline.window import Window
from es_rerank.protocol.outcome import KeepEngineOrder
from es_rerank.protocol.query_text import QueryText
from es_rerank.settings import Settings
from es_rerank.storage.sqlite import SqliteVectors
from es_rerank.storage.vectors import ForgivingStore

QUERY = QueryText("what do dogs like to eat")
TAX, DOG, CAT = "Tax returns are due in April", "Dogs like to eat meat", "Cats enjoy a bowl of fish"


@pytest.fixture
def store(tmp_path):
    with closing(ForgivingStore(SqliteVectors(tmp_path / "vectors.sqlite", 10**8))) as store:
        yield store


@pytest.fixture(scope="module")
def cross_encoder(model_cache):
    return LocalCrossEncoder(Settings().cross_encoder, model_cache)


def unavailable():
    raise Problem("no network")


def rank(store, embedder, texts, pipeline="default", seconds=60, scores=None, gate=None, **loaders):
    """`loaders` may give the `multilingual` and `cross` models. `gate` is opened afterwards."""

    async def main():
        multilingual = Slot(loaders["multilingual"]) if "multilingual" in loaders else None
        shelf = Shelf(
            Readers(Slot(lambda: embedder), multilingual),
            Readers(Slot(loaders.get("cross", unavailable)), None),
            Slot(unavailable),
        )
        reranker = Reranker(Models(shelf, store, Budget(1)))
        falling = np.linspace(2, 1, len(texts)) if scores is None else np.array(scores)
        try:
            await reranker.models.load(BUILT_IN["default"])
            job = reranker.begin(BUILT_IN[pipeline], QUERY, seconds)
            return await reranker.rank(job, Window(QUERY.text, texts, falling))
        except KeepEngineOrder as reason:
            return str(reason.outcome)
        finally:
            if gate:
                gate.set()
            await reranker.aclose()

    return asyncio.run(main())


def stalled(model, method):
    """The model with one method stuck, and the gate that frees it."""
    slow, gate = copy.copy(model), threading.Event()
    setattr(slow, method, lambda *texts: gate.wait(60) and getattr(model, method)(*texts))
    return slow, gate


def test_a_hit_without_text_holds_its_place(store, embedder):
    result = rank(store, embedder, [TAX, "", CAT, DOG])
    assert (list(result.ranking.order), result.cold) == ([3, 1, 2, 0], 0)


@pytest.mark.parametrize("pipeline", ["default", "lexical", "best"])
def test_equal_hits_keep_the_engines_order(store, embedder, cross_encoder, pipeline):
    result = rank(
        store, embedder, [TAX, DOG] * 10, pipeline, scores=[1.0] * 20, cross=lambda: cross_encoder
    )
    assert list(result.ranking.order) == [*range(1, 20, 2), *range(0, 20, 2)]


def test_at_the_deadline_stored_hits_are_ranked_around_cold_ones(store, embedder):
    rank(store, embedder, [TAX, DOG])
    slow, gate = stalled(embedder, "embed_documents")
    result = rank(store, slow, [TAX, CAT, DOG], seconds=1, gate=gate)
    assert (list(result.ranking.order), result.ranked, result.cold) == ([2, 1, 0], 2, 1)


@pytest.mark.parametrize(
    ("method", "reason"),
    [("embed_queries", "model_deadline"), ("embed_documents", "cold_documents")],
)
def test_with_a_stuck_embedder_the_words_decide(store, embedder, method, reason):
    slow, gate = stalled(embedder, method)
    result = rank(store, slow, [TAX, DOG], seconds=1, scores=[1.0, 1.0], gate=gate)
    assert list(result.ranking.order) == [1, 0]
    assert str(result.outcome("default", 2)) == (
        f"degraded; reason={reason}; pipeline=default; window=2; fallback=lexical"
    )


def test_without_its_cross_encoder_best_still_ranks_by_vectors(store, embedder, cross_encoder):
    slow, gate = stalled(cross_encoder, "score")
    for load, reason in [
        (unavailable, "model_unavailable"),
        (lambda: slow, "cross_encoder_deadline"),
    ]:
        gate.clear()
        result = rank(store, embedder, [TAX, DOG], "best", seconds=1, gate=gate, cross=load)
        assert (list(result.ranking.order), result.outcome("best", 2).reason) == ([1, 0], reason)


def test_foreign_text_is_ranked_by_its_words_until_its_model_is_there(store, embedder):
    texts, gate = ["北京的天气很好", "上海的天气不好"], threading.Event()
    assert rank(store, embedder, texts) == "skipped; reason=unsupported_language"
    failed = rank(store, embedder, texts, multilingual=unavailable)
    assert failed.outcome("default", 2).reason == "model_unavailable"
    waiting = rank(store, embedder, texts, seconds=1, gate=gate, multilingual=gate.wait)
    assert waiting.outcome("default", 2).reason == "model_loading"


def test_a_model_that_cannot_load_keeps_nothing_of_those_who_asked():
    async def complaints():
        slot = Slot(unavailable)
        return await asyncio.gather(slot.loaded(), slot.loaded(), return_exceptions=True)

    first, second = asyncio.run(complaints())
    assert (str(first), first is second) == ("no network", False)


def test_auto_uses_statistics_under_a_tight_deadline(store, embedder):
    slow, gate = stalled(embedder, "embed_queries")
    job = Reranker(Models(None, store, Budget(1))).begin(BUILT_IN["auto"], QUERY, 0.02)
    assert (job.pipeline.name, job.head_start) == ("statistics", None)
    assert rank(store, slow, [TAX, DOG], "lexical", gate=gate).cold == 0


def test_a_broken_store_costs_only_time(store, embedder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "vectors.sqlite")) as db:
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
    tiers = safeguards.tiers(query, texts, np.array(scores, dtype=float))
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
