"""Methods that need something of the engine besides text."""

import time

import pytest

from tests.integration.library import QUERY, SIZE
from tests.integration.test_relevance import HELP
from tests.integration.test_warm import stored
from tests.support.processes import run, serving

CONFIG = """
deadline_ms = 60000
pipelines.fresh.stages = [{ type = "engine", weight = 0.1 }, { type = "decay", field = "meta.at" }]
pipelines.held.stages = [{ type = "index_vectors", field = "v" }, { type = "feedback" }]
"""
FILTERS = [{}, {"_source": False}, {"_source": {"excludes": ["v", "meta"]}, "fields": ["title"]}]


@pytest.fixture(scope="module")
def configured(engine, new_cache):
    cache = new_cache()
    with serving(engine.url, cache, CONFIG) as client:
        client.cache = cache
        yield client


def assert_same_hits(ours, theirs):
    unscored = [{hit["_id"]: hit | {"_score": 0} for hit in each.hits} for each in (ours, theirs)]
    assert unscored[0] == unscored[1]


@pytest.mark.parametrize("extra", FILTERS)
def test_decay_reads_dates_in_any_format(engine, configured, new_index, extra):
    dates = [None, "01/02/2001", time.strftime("%d/%m/%Y")]
    index = new_index(
        [{"title": "news " + "old " * n, "meta": {"at": at}} for n, at in enumerate(dates)],
        {"meta": {"properties": {"at": {"type": "date", "format": "dd/MM/yyyy"}}}},
    )
    body = {"query": {"match": {"title": "news"}}} | extra
    ours = configured.pipeline("fresh").search(index, body)
    assert ours.ids == ["2", "0", "1"]
    assert_same_hits(ours, engine.search(index, body))


@pytest.mark.parametrize("extra", FILTERS)
def test_the_indexs_vectors_are_used_instead_of_embedding(
    engine, configured, new_index, embedder, extra
):
    # The titles say nothing, so only the vectors can tell the documents apart.
    vectors = [each.pooled.tolist() for each in embedder.embed_documents(list(HELP))]
    kind = {"type": "dense_vector", "dims": 384} if engine.is_elasticsearch else {"type": "float"}
    index = new_index([{"title": "a bike seat", "v": vector} for vector in vectors], {"v": kind})
    held, body = configured.pipeline("held"), {"query": {"match": {"title": "bike seat"}}} | extra

    ours = held.search(index, body)
    assert (ours.outcome.split(";")[0], ours.ids[0]) == ("applied", "4")
    assert_same_hits(ours, engine.search(index, body))
    assert (
        held.search(index, body | {"ext": {"es_rerank": {"query_vector": vectors[1]}}}).ids[0]
        == "1"
    )
    misfit = held.search(index, body | {"ext": {"es_rerank": {"query_vector": [1, 2]}}})
    assert misfit.outcome == "skipped; reason=no_index_vectors"
    options = {"retriever": {"standard": {}}, "field": "title", "inference_text": "a puppy"}
    tree = held.search(
        index, {"retriever": {"text_similarity_reranker": options}, "_source": False}
    )
    assert tree.outcome.startswith("applied; pipeline=held")
    assert stored(configured.cache) == 0


def test_best_explains_the_cross_encoders_part(proxy, library):
    best = proxy.using({"X-Rerank-Pipeline": "best", "X-Rerank-Deadline-Ms": "60000"})
    ours = best.search(library, {"query": QUERY, "explain": True})
    assert ours.outcome == "applied; pipeline=best; window=100"
    [part] = [
        p for p in ours.hits[0]["_explanation"]["details"] if "cross_encoder" in p["description"]
    ]
    assert part["value"] > 0


def test_auto_reports_its_choice(proxy, library):
    body = {
        "query": QUERY,
        "size": SIZE,
        "ext": {"es_rerank": {"pipeline": "auto", "window": 10_000}},
    }
    assert "pipeline=auto; choice=" in proxy.search(library, body).outcome


def test_warm_and_serve_agree_on_the_model_for_each_language(engine, new_index, new_cache):
    chinese = ["一只猫在桌子上睡觉", "一只小狗在草地上玩耍", "一只股票今天大跌"]
    index, cache = new_index({"text": text} for text in HELP + chinese), new_cache()
    assert "3 are not in English" in run(cache, "warm", index, "--upstream", engine.url).stdout
    with serving(engine.url, cache, "deadline_ms = 60000\n") as proxy:
        for query, first in [("一只犬", "6"), ("a saddle for a bike", "4")]:
            ours = proxy.search(index, {"query": {"match": {"text": query}}})
            assert (ours.outcome.split(";")[0], ours.ids[0]) == ("applied", first)
    assert stored(cache) == 2 * len(HELP) + len(chinese)
