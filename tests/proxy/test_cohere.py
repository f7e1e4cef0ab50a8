"""`/_rerank/v2/rerank`, through Cohere's own client."""

import cohere
import pytest

from es_rerank.settings import Settings
from tests.support.front import in_front_of
from tests.support.processes import serving

QUERY = "how to mend a flat bicycle tyre"
TEXTS = ["The flat rate of income tax", "", "Repairing a punctured bike wheel", "Baking bread"]


@pytest.fixture(scope="module")
def proxy(new_cache):
    with (
        in_front_of(None) as front,
        serving(front.url, new_cache(), 'rerank_key = "sesame"') as own,
    ):
        yield own
        assert len(front.requests) <= 1  # Only the proxy's own look at the engine.


@pytest.fixture
def client(proxy):
    return cohere.ClientV2("sesame", base_url=f"{proxy.url}/_rerank")


@pytest.mark.parametrize("model", ["default", "best", "model", Settings().cross_encoder])
def test_texts_come_back_best_first_with_scores_from_0_to_1(client, model):
    results = client.rerank(model=model, query=QUERY, documents=TEXTS).results
    order, scores = zip(*((each.index, each.relevance_score) for each in results), strict=True)
    assert (order[0], order[-1], sorted(order)) == (2, 1, [0, 1, 2, 3])
    assert 1 >= scores[0] > scores[1] >= scores[2] >= scores[3] >= 0
    assert client.rerank(model=model, query=QUERY, documents=TEXTS, top_n=2).results == results[:2]


def test_a_lone_text_is_scored_on_its_merits(client):
    apt, other = (
        client.rerank(model="default", query=QUERY, documents=[text]).results[0].relevance_score
        for text in TEXTS[2:]
    )
    assert apt > 0.4 > 0.2 > other


def test_only_so_much_of_a_text_is_read(client):
    texts = ["Baking bread at home is easy. " + TEXTS[2], "Bicycles for sale"]
    cut = client.rerank(model="model", query=QUERY, documents=texts, max_tokens_per_doc=5)
    assert cut.results[0].index == 1


def test_errors_are_the_clients_own(proxy, client):
    with pytest.raises(cohere.NotFoundError, match="Choose from: default"):
        client.rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS)
    for bad in ({"documents": []}, {"query": " "}, {"top_n": 0}, {"documents": ["a"] * 10_001}):
        with pytest.raises(cohere.BadRequestError, match=next(iter(bad))):
            client.rerank(**{"model": "default", "query": QUERY, "documents": TEXTS} | bad)
    with pytest.raises(cohere.UnauthorizedError):
        stranger = cohere.ClientV2("wrong", base_url=f"{proxy.url}/_rerank")
        stranger.rerank(model="default", query=QUERY, documents=TEXTS)


def test_it_is_closed_to_other_sites_and_says_when_it_fell_short(proxy):
    body = {"model": "cross_encoder", "query": "unseen words", "documents": ["long " * 400, "b"]}
    caller = proxy.using({"Authorization": "Bearer sesame"})
    assert (
        caller.send("POST", "/_rerank/v2/rerank", body, {"Origin": "https://a.example"}).status
        == 403
    )
    hurried = caller.send("POST", "/_rerank/v2/rerank", body, {"X-Rerank-Deadline-Ms": "0"})
    assert hurried.outcome.startswith("degraded")
    assert (hurried.json["meta"]["warnings"], len(hurried.json["results"])) == (
        [hurried.outcome],
        2,
    )
