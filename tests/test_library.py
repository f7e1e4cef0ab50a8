"""The library, and through it every stage with the real models."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.methods import METHODS
from es_rerank import Problem, TextReranker
from es_rerank.pipeline.presets import BUILT_IN
from es_rerank.settings import load_settings
from tests.integration.library import documents

QUERY = "fix a flat bike tyre"
TEXTS = ["The flat rate of income tax", "Repairing a punctured bicycle wheel", "Baking bread"]
EVERY_PIPELINE = [*BUILT_IN, *load_settings(METHODS, {}).pipelines]
OWN = """
fresh.stages = [{ type = "engine", weight = 0.1 }, { type = "decay", field = "at" }]
read.stages = [{ type = "cosine", weight = 0 }, { type = "cross_encoder" }]
bare.stages = [{ type = "mmr", lambda = 0.5 }]
held.stages = [{ type = "index_vectors", field = "v" }, { type = "smooth" }]
pruned.stages = [{ type = "engine" }, { type = "prune", keep = 2, stages = [{ type = "cosine" }] }]
"""


@pytest.fixture(scope="module")
def reranker(new_cache):
    cache = new_cache()
    (cache / "settings.toml").write_text(METHODS.read_text() + OWN)
    with TextReranker(cache / "settings.toml", cache_dir=str(cache)) as reranker:
        yield reranker


def order(reranked):
    return [each.position for each in reranked]


def test_meaning_beats_shared_words(reranker):
    assert order(reranker.rerank(QUERY, TEXTS, "lexical"))[0] == 0
    for pipeline in ("default", "best", "auto"):
        reranked = reranker.rerank(QUERY, TEXTS, pipeline)
        assert reranked[0].text == TEXTS[1]
        assert reranked.outcome.startswith(f"applied; pipeline={pipeline}")


@pytest.mark.parametrize("pipeline", EVERY_PIPELINE)
@pytest.mark.parametrize(
    "texts",
    [
        [],
        ["one"],
        ["same"] * 3,
        ["", "", "a"],
        ["?", "\ud800", " "],
        [d["body"] for d in documents()][:40],
    ],
    ids=len,
)
def test_every_pipeline_returns_every_text_once_and_repeatably(reranker, pipeline, texts):
    reranked = reranker.rerank("mountain rivers", texts, pipeline)
    scores = [each.score for each in reranked]
    assert sorted(order(reranked)) == list(range(len(texts)))
    assert scores == sorted(scores, reverse=True)
    assert all(0 <= score < 3 for score in scores)
    assert reranker.rerank("mountain rivers", texts, pipeline) == reranked


def test_an_answer_on_page_three_counts(reranker, new_cache):
    filler = (
        "The committee met again to discuss the annual budget and the staffing of the office. " * 90
    )
    texts = [
        "Bikes can be parked by the door. " + filler,
        filler + TEXTS[1] + " with a patch and a pump. " * 9,
    ]
    for pipeline in ("default", "best"):
        assert order(reranker.rerank(QUERY, texts, pipeline, scores=[1, 1])) == [1, 0]
    spelled_out = [texts[0], filler + "To fix a flat bike tyre, patch the inner tube."]
    assert order(reranker.rerank(QUERY, spelled_out, "read", scores=[1, 1])) == [1, 0]
    with TextReranker(cache_dir=str(new_cache()), max_chunks=1) as truncating:
        assert order(truncating.rerank(QUERY, texts, scores=[1, 1])) == [0, 1]


@pytest.mark.parametrize(
    ("texts", "choice"),
    [
        (TEXTS, "fusion"),
        ([TEXTS[1]] * 5 + TEXTS, "mmr"),
        ([(text + ". ") * 300 for text in TEXTS], "chunked"),
        (TEXTS * 400, "pruning"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_auto_says_what_it_chose(reranker, texts, choice):
    reranked = reranker.rerank(QUERY, texts, "auto", scores=[1] * len(texts))
    assert f"choice={choice}" in reranked.outcome
    assert reranked[0].text.startswith(TEXTS[1])


def test_diverse_shows_each_meaning_of_a_short_query(reranker):
    cars = [
        f"Jaguar {kind} car with a powerful engine"
        for kind in ("sports", "luxury", "racing", "new")
    ]
    cats = [f"The jaguar is a big cat that hunts in the {place}" for place in ("jungle", "forest")]
    reranked = reranker.rerank("jaguar", cars + cats, "diverse", scores=[9, 8, 7, 6, 5, 4])
    assert {each.text in cats for each in reranked[:2]} == {True, False}


@pytest.mark.parametrize("pipeline", ["default", "best"])
def test_other_languages_get_a_multilingual_model(reranker, pipeline):
    chinese = ["今天的股市大跌", "一只小狗在草地上玩耍", "他在厨房里做饭"]
    german = [
        "Die Börse ist heute gefallen",
        "Ein Welpe spielt auf der Wiese",
        "Er kocht in der Küche",
    ]
    for query, texts in [("宠物", chinese), ("ein junger Hund im Garten und das Wetter", german)]:
        reranked = reranker.rerank(query, texts, pipeline)
        assert (order(reranked)[0], reranked.outcome.split(";")[0]) == (1, "applied")


def test_decay_lifts_new_texts_only(reranker):
    now = datetime.now(UTC)
    dates = [None, (now - timedelta(days=900)).isoformat(), now - timedelta(days=800), now, "never"]
    reranked = reranker.rerank(
        "a", list("abcde"), "fresh", scores=[9, 8, 7, 6, 5], fields={"at": dates}
    )
    assert order(reranked) == [3, 0, 1, 2, 4]
    assert "note=no_dates" in reranker.rerank("a", ["a"], "fresh", fields={"at": [None]}).outcome


def test_given_vectors_replace_the_model(reranker):
    given = {"scores": [4, 3, 2, 1.5], "fields": {"v": [[1, 0], None, [0, 2], [1, 1, 1]]}}
    assert order(reranker.rerank("a", list("abcd"), "held", query_vector=[0, 1], **given)) == [
        2,
        1,
        0,
        3,
    ]
    assert (
        reranker.rerank("a", list("abcd"), "held", **given).outcome
        == "skipped; reason=no_index_vectors"
    )


def test_a_steep_drop_in_given_scores_fences_nothing_off(reranker):
    assert reranker.rerank(QUERY, iter(TEXTS[::-1]), scores=[0.9, 0.2, 0.05])[0].text == TEXTS[1]


def test_a_stage_that_reshapes_scores_starts_from_the_engines(reranker):
    texts = [TEXTS[0], TEXTS[0], TEXTS[1], TEXTS[2]]
    assert order(reranker.rerank("a", texts, "bare", scores=[9, 8, 7, 0]))[:3] == [0, 2, 1]


def test_pruned_hits_stay_below(reranker):
    texts = [TEXTS[2], TEXTS[0], TEXTS[1]]
    assert order(reranker.rerank(QUERY, texts, "pruned", scores=[-1, -2, -3])) == [1, 0, 2]


def test_it_works_from_threads_and_inside_a_running_loop(reranker):
    async def inside():
        return reranker.rerank(QUERY, TEXTS)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: asyncio.run(inside()), range(8)))
    assert results == [reranker.rerank(QUERY, TEXTS)] * 8


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"pipeline": "absent"}, "absent"),
        ({"scores": [1]}, "1 values of scores"),
        ({"scores": [1, 2, float("nan")]}, "finite"),
        ({"scores": ["a", "b", "c"]}, "finite"),
        ({"query_vector": [0, 0]}, "zeros"),
        ({"pipeline": "fresh"}, "values of at"),
        ({"texts": ["a"] * 10_001}, "At most"),
        ({"texts": "one string"}, "list of strings"),
    ],
)
def test_bad_arguments_are_named(reranker, arguments, named):
    with pytest.raises(Problem, match=named):
        reranker.rerank(**{"query": QUERY, "texts": TEXTS} | arguments)
