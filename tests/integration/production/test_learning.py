"""`tune` and `train`, on judgments that favour the words and a pipeline that ignores them."""

import itertools
import json
import tomllib

import pytest

from tests.integration import library as corpus
from tests.support.processes import configure, eventually, run, serving
from tests.support.visitors import visit

QUERIES = [" ".join(pair) for pair in itertools.product(corpus.QUALITIES, corpus.SUBJECTS)][::2]
POOR = """
[pipelines.poor]
stages = [{ type = "engine", weight = -0.2 }, { type = "bm25", weight = 0 }]
"""


@pytest.fixture
def command(engine, warm_cache, library, tmp_path):
    documents, cache = list(corpus.documents()), warm_cache()
    rows = [f"{q},{n},1" for q in QUERIES for n, each in enumerate(documents) if q in each["body"]]
    (tmp_path / "judged.csv").write_text("\n".join(["query,document,grade", *rows]))
    (tmp_path / "queries.txt").write_text("\n".join(QUERIES))
    (tmp_path / "search.json").write_text('{"query": {"match": {"body": "{{query}}"}}}')
    configure(cache, POOR)

    def call(*arguments, **variables):
        where = "--index", library, "--upstream", engine.url, "--search", tmp_path / "search.json"
        return run(cache, *arguments, *where, "--config", cache / "settings.toml", **variables)

    return call


def test_tune_writes_settings_that_serve_and_do_better(
    engine, warm_cache, library, command, tmp_path
):
    output = tmp_path / "tuned.toml"
    told = command("tune", tmp_path / "judged.csv", "--pipeline", "poor", "--output", output)
    assert "held out" in told.stdout and "the new values" in told.stdout, told.stderr
    with serving(engine.url, warm_cache(), "deadline_ms = 60000\n" + output.read_text()) as proxy:
        best = proxy.search(library, {"query": {"match": {"body": "quiet gardens"}}})
        assert best.outcome.startswith("applied; pipeline=tuned")
        assert "quiet gardens" in best.hits[0]["_source"]["body"]

    output.write_text("window = 5")
    assert (
        "not written by tune" in command("tune", tmp_path / "judged.csv", "--output", output).stderr
    )
    assert (
        "cannot be tuned" in command("tune", tmp_path / "judged.csv", "--pipeline", "auto").stderr
    )


def test_tune_and_train_learn_from_clicks(
    engine, warm_cache, library, command, events_prefix, tmp_path
):
    config = f'log_events = true\nevents_prefix = "{events_prefix}"\npipeline = "off"\n'
    with serving(engine.url, warm_cache(), config) as proxy:
        visit(
            proxy, library, QUERIES, lambda query, hit: float(query in hit["_source"]["body"]), 600
        )
        eventually(lambda: engine.get(f"/{events_prefix}_queries/_count").json.get("count") == 600)
        eventually(
            lambda: (
                engine.get(f"/{events_prefix}_events/_count").json["count"]
                == proxy.metric("events_total") - 600
            )
        )
    prefix = {"ES_RERANK_EVENTS_PREFIX": events_prefix}
    tuned = command(
        "tune", "--clicks", "--pipeline", "poor", "--output", tmp_path / "t.toml", **prefix
    )
    assert "Attention falls" in tuned.stdout and "the new values" in tuned.stdout, tuned.stderr
    trained = command(
        "train", "--clicks", "--teacher", "poor", "--output", tmp_path / "m.json", **prefix
    )
    assert "Wrote version 1" in trained.stdout, trained.stderr
    assert "No search of" in command("train", "--clicks", "--days", 0, **prefix).stderr


def test_a_model_is_swapped_in_without_a_restart_and_only_if_it_wins(
    engine, warm_cache, library, command, tmp_path
):
    model, body = tmp_path / "ranker.json", {"query": {"match": {"body": "quiet gardens"}}}
    unlabelled = "train", "--queries", tmp_path / "queries.txt", "--output", model
    first = command(*unlabelled, "--teacher", "reverse")
    assert "0 of them with labels" in first.stdout, first.stderr
    config = first.stdout.partition("To serve it:")[2]
    assert tomllib.loads(config)["pipelines"]["learned"]["stages"][0]["file"] == str(model)

    with serving(engine.url, warm_cache(), "deadline_ms = 60000\n" + config) as proxy:

        def is_good():
            response = proxy.pipeline("learned").search(library, body)
            assert response.outcome.startswith("applied")
            return "quiet gardens" in response.hits[0]["_source"]["body"]

        assert not is_good()
        assert (
            "Wrote version 2" in command("train", tmp_path / "judged.csv", "--output", model).stdout
        )
        eventually(is_good)
        worse = command(
            "train",
            tmp_path / "judged.csv",
            "--output",
            model,
            "--teacher",
            "reverse",
            "--alpha",
            1,
        )
        assert "did not win" in worse.stdout
        assert json.loads(model.read_text()) == json.loads(
            (tmp_path / "ranker.v2.json").read_text()
        )

        assert "was trained with some" in command(*unlabelled).stderr

        model.write_bytes((tmp_path / "ranker.v1.json").read_bytes())
        again = command("train", tmp_path / "judged.csv", "--output", model)
        assert "Wrote version 3" in again.stdout
        eventually(lambda: is_good() and "Version 3" in proxy.log.read_text())

        model.write_text("{")
        eventually(lambda: is_good() and "goes on serving" in proxy.log.read_text())
    assert "cannot read" in command(*unlabelled).stderr


def test_hits_without_text_or_source_do_not_stop_training(engine, new_index, warm_cache, tmp_path):
    documents = [{"body": each["body"], "sku": "a"} for each in corpus.documents()][:20]
    index = new_index([*documents, {"sku": "b"}], {"sku": {"type": "keyword"}})
    (tmp_path / "queries.txt").write_text("\n".join(QUERIES))
    either = {"bool": {"must": {"match_all": {}}, "should": {"match": {"body": "{{query}}"}}}}
    (tmp_path / "search.json").write_text(json.dumps({"query": either, "_source": False}))
    files = "--queries", tmp_path / "queries.txt", "--search", tmp_path / "search.json"
    where = "--index", index, "--upstream", engine.url, "--output", tmp_path / "model.json"
    told = run(warm_cache(), "train", *files, *where)
    assert "Wrote version 1" in told.stdout, told.stderr
