"""`es-rerank eval`, from each kind of input to each kind of report."""

import json
import math

import pytest

from tests.integration.test_relevance import HELP, WORDS
from tests.support.docs import code_blocks
from tests.support.http import ndjson
from tests.support.processes import run

HOSTILE = WORDS + ' <script>"[/b]'


@pytest.fixture(scope="module")
def index(new_index):
    return new_index({"title": f"{title} <img src=x>"} for title in HELP)


@pytest.fixture
def evaluate(engine, new_cache, tmp_path):
    def call(*arguments, files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        paths = [tmp_path / each if (tmp_path / each).exists() else each for each in arguments]
        outputs = ["--json", tmp_path / "out.json", "--html", tmp_path / "out.html"]
        result = run(new_cache(), "eval", *paths, "--upstream", engine.url, *outputs)
        if result.returncode == 0:
            result.report = json.loads((tmp_path / "out.json").read_text())
            result.page = (tmp_path / "out.html").read_text()
        return result

    return call


def test_own_judgments_give_the_figures_of_what_the_proxy_serves(engine, proxy, index, evaluate):
    quoted = HOSTILE.replace('"', '""')
    files = {
        "j.csv": f'query,doc_id,grade\n"{quoted}",2,1\n"{quoted}",0,0\n',
        "s.json": code_blocks("json")[0],
    }
    result = evaluate("j.csv", "--index", index, "--search", "s.json", files=files)
    off, default = result.report["pipelines"]
    for client, report in ((engine, off), (proxy, default)):
        rank = client.search(index, {"query": {"match": {"title": HOSTILE}}}).ids.index("2") + 1
        assert report["means"]["nDCG@10"] == pytest.approx(1 / math.log2(rank + 1))
        assert report["means"]["MRR"] == pytest.approx(1 / rank)
    assert [example["text"] for example in default["won"]] == [HOSTILE]
    assert (default["outcomes"], default["p_value"]) == ({"applied": 1}, 1)
    assert HOSTILE in result.stdout
    assert result.page.count("<svg") == 3
    assert "&lt;script&gt;" in result.page
    assert "<script" not in result.page
    assert "<img" not in result.page


def test_trec_qrels_need_their_topics(index, evaluate):
    files = {"qrels": "7 0 2 1\n", "topics.tsv": f"7\t{WORDS}\n8\tunjudged\n"}
    assert "--queries" in evaluate("qrels", "--index", index, files=files).stderr
    assert (
        evaluate("qrels", "--index", index, "--queries", "topics.tsv", files=files).report[
            "queries"
        ]
        == 1
    )


def test_without_judgments_it_shows_what_moved(index, evaluate):
    result = evaluate("--index", index, "--queries", "q.txt", files={"q.txt": f"{WORDS}\nzebra"})
    moved = result.report["pipelines"][1]["by_query"]
    assert moved[WORDS]["places moved"] > moved["zebra"]["places moved"] == 0
    assert "first now: " in result.stdout


def test_judgments_with_the_wrong_ids_are_not_scored_as_zero(index, evaluate):
    result = evaluate("j.csv", "--index", index, files={"j.csv": f"query,doc\n{WORDS},SKU-2\n"})
    assert result.returncode == 1
    assert "by their _id" in result.stderr


BEIR = {
    "beir/corpus.jsonl": ndjson(
        {"_id": str(n), "title": "", "text": t} for n, t in enumerate(HELP)
    ),
    "beir/queries.jsonl": ndjson([{"_id": "q", "text": WORDS}]),
    "beir/qrels/test.tsv": "query-id\tcorpus-id\tscore\nq\t2\t1\n",
}


def test_a_beir_folder_is_indexed_for_the_occasion(engine, evaluate):
    if "analysis-common" not in engine.modules:
        pytest.skip("this distribution has no English analyzer")
    others = engine.get("/es-rerank-eval-*").json.keys()
    assert evaluate("beir", files=BEIR).report["pipelines"][1]["means"]["recall@10"] == 1
    assert engine.get("/es-rerank-eval-*").json.keys() <= others


def test_a_folders_run_and_subtopics_are_used(evaluate):
    extra = {
        "beir/bm25.run": "".join(f"q Q0 {n} {n + 1} {9 - n} bm25\n" for n in (4, 1, 0, 2)),
        "beir/subtopics.tsv": "q repair 2 1\n",
    }
    report = evaluate("beir", files=BEIR | extra).report
    assert report["main_metric"] == "alpha-nDCG@10"
    assert [each["means"]["alpha-nDCG@10"] for each in report["pipelines"]] == [0.5, 1]
