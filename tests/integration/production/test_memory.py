"""The collector runs seldom, so a search's hits must be freed without it."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.integration.library import unseen_search
from tests.support.processes import LITTERING_COMMAND, eventually, serving

HOLDERS_OF_HITS = {"Reply", "WidenedResponse", "Window"}


def garbage(proxy):
    listing = proxy.cache / "garbage"
    listing.unlink(missing_ok=True)
    proxy.process.send_signal(signal.SIGUSR1)
    eventually(listing.exists)
    return set(listing.read_text().split())


def reranked(body):
    child = {"standard": {"query": body["query"]}}
    reranker = {"field": "body", "inference_text": str(body), "retriever": child}
    return {"retriever": {"text_similarity_reranker": reranker}}


@pytest.fixture(scope="module")
def littering(engine, new_cache):
    with serving(engine.url, new_cache(), command=LITTERING_COMMAND) as proxy:
        garbage(proxy)
        yield proxy


@pytest.mark.parametrize("fault", ["none", "error", "slow"])
@pytest.mark.parametrize("pipeline", ["default", "best"])
def test_no_cycle_holds_a_searchs_hits(littering, library, fault, pipeline):
    (littering.cache / "model-fault").write_text(fault)
    client = littering.using({"X-Rerank-Pipeline": pipeline, "X-Rerank-Deadline-Ms": "100"})
    bodies = [unseen_search() for _ in range(24)] + [reranked(unseen_search())]
    with ThreadPoolExecutor(len(bodies)) as pool:
        answers = [*pool.map(partial(client.search, library), bodies)]
    answers.append(client.msearch([{"index": library}, unseen_search()] * 2))
    assert {answer.status for answer in answers} == {200}
    assert garbage(littering) & HOLDERS_OF_HITS == set()
