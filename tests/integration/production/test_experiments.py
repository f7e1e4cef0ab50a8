"""Experiments from end to end, with simulated users who want what the engine puts first."""

import json
from contextlib import contextmanager

import pytest

from tests.integration.library import QUERY, SIZE
from tests.support.http import walk
from tests.support.processes import eventually, run, serving
from tests.support.visitors import visit

QUERIES = ["mountain rivers", "quiet gardens", "ancient castles"]
ADMIN = {"Authorization": "Bearer sesame"}


def wanted(query, hit):
    return float(query in hit["_source"]["body"])


@pytest.fixture
def experiment(engine, warm_cache, events_prefix):
    @contextmanager
    def start(definition, more=""):
        config = f"""
            {more}
            log_events = true
            events_prefix = "{events_prefix}"
            admin_token = "sesame"
            deadline_ms = 60000
            experiments.trial = {{ {definition} }}
        """
        with serving(engine.url, warm_cache(), config) as proxy:
            eventually(lambda: trial(proxy)["state"]["history"])
            yield proxy

    return start


def trial(proxy, action=None):
    """The proxy's indices take a moment to open."""
    ask = (
        "POST" if action else "GET",
        "/_rerank/experiments",
        action and {"name": "trial", "action": action},
    )
    return eventually(lambda: proxy.send(*ask, ADMIN).json.get("experiments"), 10)[0]


def outcomes(proxy, index, users=40):
    clients = (proxy.using({"X-Rerank-User": str(user)}) for user in range(users))
    return [client.search(index, {"query": QUERY}).outcome for client in clients]


def test_a_split_is_the_same_on_each_replica_and_finds_the_better(
    engine, experiment, library, tmp_path
):
    definition = 'type = "split", pipelines = ["reverse", "off"]'
    with experiment(definition) as one, experiment(definition) as two:
        assert outcomes(one, library) == outcomes(two, library)
        assert set(outcomes(one, library)) == {
            "applied; pipeline=reverse; window=100; experiment=trial; variant=0",
            "skipped; reason=pipeline_off; experiment=trial; variant=1",
        }
        # Without an identity one gets the control, and with a pipeline of one's own, that.
        assert (
            one.search(library, {"query": QUERY}).outcome == "applied; pipeline=reverse; window=100"
        )
        assert set(outcomes(one.pipeline("same"), library, 5)) == {
            "applied; pipeline=same; window=100"
        }

        visit(one, library, QUERIES, wanted, 600)
        eventually(
            lambda: (
                [
                    v["metrics"].get("ctr", {}).get("verdict")
                    for p in trial(two)["phases"]
                    for v in p["variants"]
                ]
                == [None, "better"]
            )
        )
        options = "--upstream", engine.url, "--config", one.cache / "settings.toml"
        told = run(one.cache, "report", *options, "--json", tmp_path / "report.json")
        assert all(
            word in told.stdout
            for word in ("CTR", "Session depth", "Dwell", "better", "full cycle")
        )
        [made] = json.loads((tmp_path / "report.json").read_text())
        assert sum(variant["searches"] for variant in made["phases"][0]["variants"]) <= 720
        assert "no such experiment" in run(one.cache, "report", "absent", *options).stderr

        trial(one, "pause")
        eventually(lambda: not any("experiment" in each for each in outcomes(two, library, 5)))


def test_interleaving_pages_add_up_and_it_finds_the_worse(experiment, library):
    with experiment('type = "interleave", pipelines = ["off", "reverse"], unit = "user"') as proxy:
        user = proxy.using({"X-Rerank-User": "ann"})
        hits = walk([user], library, {"query": QUERY}, 10)
        assert len({hit["_id"] for hit in hits}) == len(hits) == SIZE
        tops = {
            proxy.pipeline(name).search(library, {"query": QUERY}).ids[0]
            for name in ("off", "reverse")
        }
        assert {hit["_id"] for hit in hits[:2]} == tops
        visit(proxy, library, QUERIES, wanted, 300)
        eventually(
            lambda: (
                [(p["preference"] or {}).get("verdict") for p in trial(proxy)["phases"]]
                == ["worse"]
            )
        )


def test_a_bad_rollout_is_rolled_back_and_stays_so_after_a_restart(experiment, library):
    definition = (
        'type = "rollout", pipelines = ["same", "reverse"], steps = [0.3, 1], check_seconds = 1'
    )
    with experiment(definition) as proxy:
        assert any("reverse" in outcome for outcome in outcomes(proxy, library))
        visit(proxy, library, QUERIES, wanted, 800)
        eventually(lambda: trial(proxy)["state"]["status"] == "rolled_back")
        assert "Rolled back: ctr" in proxy.log.read_text()
    with experiment(definition) as again:
        assert set(outcomes(again, library)) == {"applied; pipeline=same; window=100"}


def test_a_good_rollout_reaches_everyone(experiment, library):
    steps = "steps = [0.5, 1], step_hours = 0, min_users = 10, check_seconds = 1"
    with experiment(f'type = "rollout", pipelines = ["off", "same"], {steps}') as proxy:
        visit(proxy, library, QUERIES, wanted, 150)
        eventually(lambda: trial(proxy)["state"]["status"] == "complete")
        assert (
            proxy.search(library, {"query": QUERY}).outcome == "applied; pipeline=same; window=100"
        )
        assert proxy.get("/_rerank/experiments").status == 401
        refused = proxy.send(
            "POST", "/_rerank/experiments", {"name": "trial", "action": "pause"}, ADMIN
        )
        assert refused.json["error"]["reason"] == "Cannot pause a rollout that is complete."


def test_the_tuner_moves_a_parameter_that_searches_then_get(engine, experiment, library):
    tuned = (
        'pipeline = "reverse", parameter = "engine.weight", start = -1, bounds = [-1, 1], step = 2'
    )
    pace = "cooldown_hours = 0, min_users = 30, check_seconds = 1"
    with experiment(f'type = "tune", {tuned}, {pace}') as proxy:
        visit(proxy, library, QUERIES, wanted, 600)
        eventually(lambda: trial(proxy)["state"]["value"] == 1)
        assert (
            proxy.search(library, {"query": QUERY}).ids
            == engine.search(library, {"query": QUERY}).ids
        )


RRF = {"retriever": {"rrf": {"retrievers": [{"standard": {"query": QUERY}}] * 2}}}


@pytest.mark.parametrize(
    "search",
    [
        RRF,
        {"retriever": {"text_similarity_reranker": RRF | {"field": "body", "inference_text": "a"}}},
        {"query": QUERY, "ext": {"rerank": {"query_context": {"query_text": "rivers"}}}},
    ],
)
def test_other_syntaxes_work_in_an_off_variant(experiment, library, search):
    with experiment('type = "split", pipelines = ["off", "reverse"]') as proxy:
        users = [proxy, *(proxy.using({"X-Rerank-User": str(user)}) for user in range(12))]
        responses = [user.search(library, search) for user in users]
    assert {len(response.hits) for response in responses} == {10}
    assert any("variant=0" in response.outcome for response in responses)


def test_templates_and_rank_eval_follow_a_rollout(engine, experiment, library):
    if not {"lang-mustache", "rank-eval"} <= engine.modules:
        pytest.skip("this distribution has neither templates nor _rank_eval")
    definition = 'type = "rollout", pipelines = ["off", "reverse"], steps = [0.1, 1]'
    with experiment(definition, 'pipeline = "off"') as proxy:
        trial(proxy, "advance")
        served = proxy.search(library, search := {"query": QUERY, "ext": {"ubi": {}}})
        assert served.outcome.startswith("applied; pipeline=reverse")
        templated = proxy.send("POST", f"/{library}/_search/template", {"source": search})
        assert templated.ids == served.ids
        rated = {"requests": [{"id": "a", "request": search, "ratings": []}], "metric": {"dcg": {}}}
        details = proxy.send("POST", f"/{library}/_rank_eval", rated).json["details"]["a"]
        assert [hit["hit"]["_id"] for hit in details["hits"]] == served.ids


def test_an_experiment_leaves_alone_what_it_does_not_cover(engine, experiment, library):
    split = 'type = "split", pipelines = ["same", "reverse"]'
    with experiment(split, f'indices.{library}.pipeline = "off"') as proxy:
        assert set(outcomes(proxy, library, 5)) == {"skipped; reason=pipeline_off"}
    with experiment(split) as proxy:
        in_url = (
            f"/{library}/_search?source=%7B%22size%22:3%7D&source_content_type=application/json"
        )
        assert len(proxy.using({"X-Rerank-User": "a"}).get(in_url).hits) == 3


def test_a_search_counts_once_with_all_of_its_pages(experiment, library):
    def search(user, action=None, params="", **more):
        body = {"query": QUERY, "ext": {"ubi": {"client_id": str(user)}}} | more
        query_id = proxy.search(library, body, params).json["ext"]["ubi"]["query_id"]
        where = {"object": {"object_id": "sku"}, "position": {"ordinal": "2"}}
        event = {"action_name": action, "timestamp": "2030-01-01", "event_attributes": where}
        if action:
            proxy.send("POST", "/_rerank/events", event | {"query_id": query_id})

    def figures():
        variants = [variant for phase in trial(proxy)["phases"] for variant in phase["variants"]]
        names = "ctr", "mrr", "conversion"
        values = [[v["metrics"].get(name, {}).get("value") for name in names] for v in variants]
        return sum(variant["searches"] for variant in variants), values

    with experiment('type = "split", pipelines = ["off", "same"]') as proxy:
        for user in range(30):
            search(user, size=0)
            search(user, "click", "?filter_path=hits.hits._source")
            search(user, "purchase", **{"from": 10})
        eventually(lambda: figures() == (30, [[1, 0.5, 1]] * 2))
